/**
 * @typedef {object} Scene
 * @property {string} title
 * @property {string} story
 * @property {string} settings a query, holding what differs from the defaults
 * @property {{ name: string, settings: string, story: string }} [cure] with all its settings
 */

/** @type {Scene[]} */
export const scenes = [
  {
    title: "The innocent are refused",
    settings: "",
    story:
      "Everybody draws on one counter, and the attacker sends six times what a user does. " +
      "Halfway through each window the counter is full, and from then on A and B bounce off it too.",
    cure: {
      name: "add a per-user rule",
      settings: "counters=both",
      story:
        "The attacker now stops at its own counter, and what is refused there spends nothing of the shared one. " +
        "A and B get through.",
    },
  },
  {
    title: "Twice the limit",
    settings: "attacker=boundary",
    story:
      "The attacker waits for a boundary, empties what is left of one window and takes all of the next. " +
      "No window goes over L, yet the server takes nearly 2 L within one window's length.",
    cure: {
      name: "sliding: true",
      settings: "attacker=boundary&sliding=on",
      story:
        "The counter now covers the last window's length, wherever that starts, so a boundary frees nothing. " +
        "The curve below never rises above L.",
    },
  },
  {
    title: "The retry crowd",
    settings: "retry=reset",
    story:
      "Every refused request is told the same reset, and they all come back at that instant. " +
      "From the second window on, the counter is full almost as soon as it empties.",
    cure: {
      name: "retry_jitter: 5s",
      settings: "retry=reset&retry-jitter=5s",
      story:
        "Each refused request is told a different time after the reset. " +
        "The same retries come back as a stream instead of a wall, and the counter takes time to fill again.",
    },
  },
  {
    title: "All reset at once",
    settings: "counters=per-user&user-limit=700",
    story:
      "With a tight limit for each client, everybody runs out, and all the counters empty at the same instant. " +
      "The server gets a rush after each boundary, and then silence.",
    cure: {
      name: "stagger: true",
      settings: "counters=per-user&user-limit=700&stagger=on",
      story:
        "Each client's windows now start at an offset of their own, so the counters empty one after another. " +
        "With thousands of clients, the load is even.",
    },
  },
  {
    title: "Rotating accounts",
    settings: "counters=per-user&rotate=on",
    story:
      "Each client has its own counter, so the attacker uses a new account for every request. " +
      "No counter ever fills, nobody is refused, and the server takes twice what it was sized for.",
    cure: {
      name: "newcomers: 1000",
      settings: "counters=per-user&rotate=on&newcomers=1000",
      story:
        "Accounts that were not seen in this window or the last share an allowance, which the attacker soon uses up. " +
        "A and B are known, and untouched; an honest new user would have to wait too.",
    },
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
