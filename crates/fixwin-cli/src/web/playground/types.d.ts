/** The answer of `playground/run`. */
interface Outcome {
  steps: { title: string; working: string; result: string }[];
  outlook: string;
  policy: string;
  run: Run;
}

interface Run {
  limit: number;
  user_limit: number | null;
  global_limit: number | null;
  window_s: number;
  scale: number;
  busiest_stretch: number;
  busiest_stretch_end_s: number;
  clients: { rate_rps: number; sent: number; allowed: number; refused: number }[];
  windows: unknown[];
  frames: Frame[];
}

interface Frame {
  /** For each client: allowed, refused by its own counter, and refused by the shared one. */
  fates: number[][];
  /** Each client's counter, then the shared one. */
  levels: number[];
  stretch: number;
}
