/** The answer of `dashboard/data`. */
interface NodeData {
  now_ms: number;
  store: string;
  outage: string | null;
  allowed: number;
  refused: number;
  degraded: number;
  rule_count: number;
  rules: RuleData[];
}

interface RuleData {
  name: string;
  description: string;
  /** Null for a rule from an Envoy file. */
  per: string[] | null;
  shadow: boolean;
  totals: [allowed: number, refused: number];
  history: [allowed: number, refused: number][];
  shared: CounterState | null;
  most_refused: { key: string; label: string; refused: number }[];
}

interface CounterState {
  limit: number;
  used: number;
  remaining: number;
  reset: number;
}
