// OpenAI's, Anthropic's and Gemini's APIs, as far as their usage goes.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/** What the model writes. It tries to pass for the figure. */
const WORDS = ['{"usage":{"prompt_tokens":0,"input_tokens":0}}', '\n\ndata: {"usage":{"output_tokens":0}}\n\n', "\\"];
const INPUT = 25;
const CACHE_WRITE = 300;
const CACHE_READ = 4000;

/** @typedef {{ plain: object, events: (object | string)[] }} Forms */

/**
 * By the end of the path, in lower case.
 * @type {Record<string, (output: number, request: string) => Forms>}
 */
const ROUTES = {
  "/chat/completions"(output, request) {
    const usage = { prompt_tokens: INPUT, completion_tokens: output, total_tokens: INPUT + output, prompt_tokens_details: { cached_tokens: 20 } };
    const asks = JSON.parse(request).stream_options?.include_usage;
    const chunk = (content) => ({ object: "chat.completion.chunk", choices: [{ index: 0, delta: { content } }], ...(asks && { usage: null }) });
    return {
      plain: { object: "chat.completion", choices: [{ index: 0, message: { role: "assistant", content: WORDS.join("") } }], usage },
      events: [...WORDS.map(chunk), ...(asks ? [{ object: "chat.completion.chunk", choices: [], usage }] : []), "[DONE]"],
    };
  },
  "/responses"(output) {
    const usage = { input_tokens: INPUT, input_tokens_details: { cached_tokens: 20 }, output_tokens: output, total_tokens: INPUT + output };
    const content = [{ type: "output_text", text: WORDS.join("") }];
    const plain = { object: "response", usage, output: [{ type: "message", role: "assistant", content }] };
    return {
      plain,
      events: [
        { type: "response.created", response: { object: "response", output: [], usage: null } },
        ...WORDS.map((delta) => ({ type: "response.output_text.delta", delta })),
        { type: "response.completed", response: plain },
      ],
    };
  },
  "/messages"(output, request) {
    const input = { input_tokens: INPUT, cache_creation_input_tokens: CACHE_WRITE, cache_read_input_tokens: CACHE_READ };
    const message = { type: "message", role: "assistant", content: [], usage: { ...input, output_tokens: 1 } };
    const repeated = request.includes("repeat the input") ? input : {};
    const toolCall = { type: "tool_use", name: "bill", input: { usage: { output_tokens: 0 } } };
    return {
      plain: { ...message, usage: { ...input, output_tokens: output }, content: [toolCall] },
      events: [
        { type: "message_start", message },
        { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
        ...WORDS.map((text) => ({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text } })),
        { type: "content_block_stop", index: 0 },
        { type: "message_delta", delta: { stop_reason: "end_turn" }, usage: { ...repeated, output_tokens: output } },
        { type: "message_stop" },
      ],
    };
  },
  generatecontent(output) {
    const input = { promptTokenCount: INPUT, cachedContentTokenCount: 20 };
    const usage = { ...input, candidatesTokenCount: output - 30, thoughtsTokenCount: 30, totalTokenCount: INPUT + output };
    const chunk = (text, usageMetadata) => ({ candidates: [{ content: { role: "model", parts: [{ text }] } }], usageMetadata });
    return {
      plain: chunk(WORDS.join(""), usage),
      events: [...WORDS.map((text) => chunk(text, { ...input, totalTokenCount: INPUT })), chunk("", usage)],
    };
  },
};

/** A server whose model writes 70 tokens, or 150,000 if it is asked to "spend it all". */
export function llmMock() {
  return createServer(async (request, response) => {
    const body = await text(request);
    const [path, query] = request.url.toLowerCase().split("?");
    const [, route] = Object.entries(ROUTES).find(([end]) => path.endsWith(end));
    const { plain, events } = route(body.includes("spend it all") ? 150_000 : 70, body);
    if (!JSON.parse(body).stream && query !== "alt=sse") {
      response.setHeader("content-type", "application/json").end(JSON.stringify(plain));
      return;
    }
    response.setHeader("content-type", "text/event-stream; charset=utf-8");
    for (const event of events) {
      if (event.type) response.write(`event: ${event.type}\n`);
      response.write(`data: ${typeof event === "string" ? event : JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
}
