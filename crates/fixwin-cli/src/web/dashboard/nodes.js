// The nodes of the service.

import { html } from "../dom.js";
import { card, note, table } from "./parts.js";
import { time } from "./words.js";

/**
 * @param {ServiceNode} node
 * @param {ServiceNode} thisNode
 */
export function troubles({ is_silent, policy, has_reload_error }, thisNode) {
  const all = [is_silent && "is silent", policy !== thisNode.policy && "runs another policy", has_reload_error && "could not load a changed file"];
  return all.flatMap((trouble) => trouble || []);
}

/** @param {Service} service */
export function nodesCard({ nodes }) {
  const rows = nodes.map((node) => {
    const state = troubles(node, nodes[0]).join(" and ");
    return {
      id: `${node.name} ${node.started}`,
      cells: [
        [node === nodes[0] ? `${node.name} (this one)` : node.name, note(`${node.version}, policy ${node.policy}`)],
        [state ? html("span", { class: "error" }, state) : "up", note(node.is_silent ? `last heard ${time(node.seen)}` : `started ${time(node.started)}`)],
      ],
    };
  });
  return card("Nodes", table(["Node", "State"], rows));
}
