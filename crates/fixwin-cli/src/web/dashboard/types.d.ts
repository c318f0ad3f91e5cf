/** The digits of a whole number. Beside a `currency`, it is millionths of that. */
type Amount = string;

/** The answer of `dashboard/data`. */
interface NodeData {
  now_ms: number;
  store: string;
  outage: string | null;
  on_store_error: "local" | "allow" | "refuse";
  reload_errors: string[];
  allowed: number;
  refused: number;
  degraded: number;
  exempt_count: number;
  exempt: string[];
  key_attributes: string[];
  policy_attributes: string[];
  /** The rules that keep their usage. */
  usage_rules: string[];
  rule_count: number;
  rules: RuleData[];
}

interface RuleData {
  name: string;
  description: string;
  /** Null for a rule from an Envoy file. */
  per: string[] | null;
  shadow: boolean;
  currency: string | null;
  /** Whether it caps the requests in flight. */
  concurrent: boolean;
  totals: [allowed: number, refused: number];
  history: [allowed: number, refused: number][];
  shared: CounterState | null;
  most_refused: { key: string; label: string; refused: number }[];
}

interface CounterState {
  limit: Amount;
  used: Amount;
  remaining: Amount;
  reset: number;
}

/** What `v1/customer` takes. A null says that the client's requests lack the attribute. */
interface CustomerQuery {
  attributes: Record<string, string | null>;
  rule?: string;
  key?: string;
}

/** The answer of `v1/customer`. Times are epoch seconds. */
interface Customer {
  exempt: boolean;
  block: Adjustment | null;
  counters: CustomerCounter[];
  more: number;
}

interface CustomerCounter {
  rule: string;
  description: string;
  shadow: boolean;
  currency: string | null;
  concurrent: boolean;
  /** Null for a counter that everybody shares. */
  key: string | null;
  label: string;
  /** Null while the store is down. */
  used: Amount | null;
  reset: number | null;
  /** Null if it depends on the attributes in `needs`. */
  limit: Amount | null;
  needs: string[];
  source: "rule" | "override" | "own_limit";
  policy_limit: Amount;
  override_when: string | null;
  adjustments: Adjustment[];
  ban: Adjustment | null;
  overflow: boolean;
  held_back: boolean;
  refusals: Refusals[];
}

interface Refusals {
  first: number;
  last: number;
  count: number;
  reason: string;
  shadow: boolean;
  used: Amount;
  limit: Amount;
}

interface Adjustment {
  id: string;
  kind: "limit" | "extra" | "block" | "ban";
  rule: string | null;
  label: string | null;
  key: string | null;
  limit: Amount | null;
  extra: Amount | null;
  currency: string | null;
  block: Record<string, string[]> | null;
  offences: number | null;
  shadow: boolean | null;
  note: string | null;
  created: number;
  until: number | null;
}

/** The answer of `v1/adjustments`. */
interface AdjustmentPage {
  adjustments: Adjustment[];
  next: string | null;
}

/** A change that the operator is asked to confirm. */
interface Action {
  /** It names the key. */
  question: string;
  consequence: string;
  /** The text of the button. */
  verb: string;
  fields?: HTMLElement[];
  /** Makes the change, and says what it did. */
  run: (answers: Record<string, string>) => Promise<string>;
}
