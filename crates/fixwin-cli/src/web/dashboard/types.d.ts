/** The digits of a whole number. Beside a `currency`, it is millionths of that. */
type Amount = string;

/** The answer of `dashboard/data`. */
interface Service {
  you: { name: string; role: "read" | "write" };
  /** The one that serves the page is first. */
  nodes: ServiceNode[];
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
  /** Those of them that have keys to rank. */
  ranked_rules: string[];
  rule_count: number;
  rules: RuleData[];
}

interface ServiceNode {
  name: string;
  version: string;
  started: number;
  seen: number;
  is_silent: boolean;
  /** A digest of what it enforces. */
  policy: string;
  has_reload_error: boolean;
}

/** The answer of `dashboard/top`. */
interface Ranking {
  heaviest: RankedKey[];
  nearest: RankedKey[];
  keys: number;
  /** Null while the first ranking is being made. */
  at: number | null;
  currency: string | null;
}

interface RankedKey {
  key: string;
  label: string;
  used: Amount;
  limit: Amount | null;
  over: Amount;
  from_credit: Amount;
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
  most_refused: { key: string | null; label: string; refused: number }[];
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
  rule?: string | null;
  key?: string | null;
}

/** The answer of `v1/customer`. Times are epoch seconds. */
interface Customer {
  exempt: boolean;
  block: Adjustment | null;
  counters: CustomerCounter[];
  more: number;
  partly_named: { rule: string; needs: string[] }[];
  /** It finds the customer again, and holds no secret. */
  address: CustomerQuery;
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
  start: number;
  /** What is left of it. */
  credit: Amount | null;
  soft: boolean;
  takes_credit: boolean;
  billing_period: "month" | "week" | null;
  has_history: boolean;
  /** The highest that its requests have met, if `limit` is null. */
  highest_limit: Amount | null;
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
  kind: "limit" | "extra" | "credit" | "starts_on" | "block" | "ban";
  rule: string | null;
  label: string | null;
  key: string | null;
  limit: Amount | null;
  extra: Amount | null;
  credit: Amount | null;
  starts_on: number | string | null;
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
  total: number;
  next: string | null;
}

/** The answer of `v1/audit`. */
interface AuditPage {
  changes: Change[];
  next: string | null;
}

type Change = { time: number; by: string; rule: string | null; key: string | null; label: string | null } & (
  | { action: "adjust" | "end_adjustment" | "set_limits"; before: Adjustment | null; after: Adjustment | null }
  | { action: "reset"; before: { used: Amount | null; currency: string | null; ban: Adjustment | null }; after: null }
);

/** One of the days of `v1/history`. */
interface Day {
  start: string;
  /** In the rule's time zone. */
  date: string;
  used: Amount;
}

type Child = import("../dom.js").Child;

/** What one address shows. It is built afresh at each refresh. */
type View = (service: Service) => Promise<Child[]>;

/** A change that the operator is asked to confirm. */
interface Action {
  /** It names the key. */
  question: string;
  consequence: string;
  /** The text of the button. */
  verb: string;
  fields?: HTMLElement[];
  /** Makes the change, and says what it did. Each try in one dialog has the same `order`. */
  run: (answers: Record<string, string>, order: string) => Promise<string>;
}
