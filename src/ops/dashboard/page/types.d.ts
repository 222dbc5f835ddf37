// What ../overview.rs and ../detail.rs answer. Only the type checker reads this file.

type Tone = "good" | "busy" | "warn" | "bad";
type State = keyof typeof import("./parts.js").STATES;
type Child = Node | string | false | null | undefined;

interface Cell {
  cluster: string;
  state: State;
  replicas: number | null;
  ready: number | null;
}

interface Row {
  namespace: string;
  binding: string;
  kind: string;
  name: string;
  state: State;
  staging: State;
  cells: Cell[];
}

interface Capacity {
  name: string;
  requested: number;
  total: number;
}

interface Cluster {
  name: string;
  state: "ready" | "down" | "unknown" | "leaving";
  message: string | null;
  held: string | null;
  version: string;
  mode: string;
  place: string[];
  taints: string[];
  nodes: { ready: number; total: number } | null;
  capacity: Capacity[];
  workloads: number;
}

interface Overview {
  hub: string;
  namespace: string;
  loading: boolean;
  trouble: string | null;
  denied: string[];
  clusters: Cluster[];
  total: number;
  counts: Partial<Record<State, number>>;
  awaiting: number;
  found: number;
  page: number;
  pages: number;
  skipped: number;
  rows: Row[];
}

interface Part<T> {
  value?: T | null;
  error?: string;
}

interface PolicyReport {
  kind: string;
  name: string;
  claims: boolean;
  reason: string;
}

interface Placement {
  placed: boolean;
  replicas: number;
  summary: string;
  affinity?: string;
  failedAffinities?: string[];
  clusters: { name: string; eligible: boolean; kept: boolean; replicas: number; reason: string }[];
}

interface Stage {
  name: string;
  /** A count, or a percentage such as "10%". */
  maxInFlight: number | string;
  maxFailures: number | string | null;
  hasWindows: boolean;
  soakSeconds: number;
  /** Null if it needs no approval. */
  approval: string | null;
  isCurrent: boolean;
  clusters: { name: string; revision: number; state: string; remark: string | null }[];
}

interface Rollout {
  phase: string;
  revision: number;
  message: string;
  stages: Stage[];
  next: [aim: string, command: string][];
}

interface HubEvent {
  time: string | null;
  count: number;
  warning: boolean;
  reason: string;
  about: string;
  message: string;
}

interface Workload {
  row: Row;
  apiVersion: string;
  replicas: number;
  holder: { kind: string; name: string } | null;
  policies: Part<{ reports: PolicyReport[]; deferred: boolean }>;
  requiredBy: string[];
  problems: { reason: string; message: string }[];
  evictions: { cluster: string; reason: string }[];
  skipped: string | null;
  scheduled: string | null;
  placement: Placement | null;
  rollout: Rollout | null;
  messages: Record<string, string[]>;
  overrides: Part<Record<string, string[]>>;
  events: Part<HubEvent[]>;
}
