/**
 * @typedef {object} Scene
 * @property {string} title
 * @property {string} story
 * @property {string} settings a query, holding what differs from the defaults
 */

/** @type {Scene[]} */
export const scenes = [
  {
    title: "The innocent are refused",
    settings: "",
    story:
      "Everybody draws on one counter, and the attacker sends six times what a user does. " +
      "Halfway through each window the counter is full, and from then on A and B bounce off it too.",
  },
  {
    title: "Twice the limit",
    settings: "attacker=boundary",
    story:
      "The attacker waits for a boundary, empties what is left of one window and takes all of the next. " +
      "No window goes over L, yet the server takes nearly 2 L within one window's length.",
  },
  {
    title: "The retry crowd",
    settings: "retry=reset",
    story:
      "Every refused request is told the same reset, and they all come back at that instant. " +
      "From the second window on, the counter is full almost as soon as it empties.",
  },
  {
    title: "Rotating accounts",
    settings: "counters=per-user&rotate=on",
    story:
      "Each client has its own counter, so the attacker uses a new account for every request. " +
      "No counter ever fills, nobody is refused, and the server takes twice what it was sized for.",
  },
  {
    title: "Both limits together",
    settings: "counters=both",
    story:
      "A request must fit its own counter and the shared one, and a refused request spends neither. " +
      "The attacker stops at its own counter, which leaves room in the shared one for A and B.",
  },
  {
    title: "More users, same picture",
    settings: "dau=2,000,000",
    story:
      "This is the first scene with twice the daily users. " +
      "The limit and the traffic both grow from that one figure, so every count doubles and no share or time moves. " +
      "Change the peak factor or the attack to change the picture.",
  },
];

/** @type {Scene} */
export const ownScene = {
  title: "Your own settings",
  settings: "",
  story: "The address of this page keeps these settings, so you can send it to somebody as it is.",
};
