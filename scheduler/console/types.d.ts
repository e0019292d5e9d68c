// What the console reads of the API's replies. `/api/v1/openapi.json` has the whole of each.

type Fields = Record<string, any>;
type Query = Record<string, string | number | boolean | null | undefined>;
type Page<Item> = { items: Item[]; next: string | null; partial?: boolean };
type Reason = { code: string; message: string };
type Amounts = { cpuCount: number; memoryMB: number };
type Caller = { name: string; role: string; groups: string[] };
type Upstream = { job: string; on: string; byShard?: boolean };
type Change = { field: string; from: unknown; to: unknown };
type Concern = { kind: string; name: string; runId: string | null; since: string | null; message: string };

interface Job extends Fields {
  jobName: string;
  disabled: boolean;
  revision: number;
  nextFireAt: string | null;
  after?: Upstream[];
  status: {
    state: string;
    problem: string | null;
    replicas: { wanted: number; running: number; healthy?: number } | null;
    rollout?: string;
    running: number;
    waiting: number;
    deadLetters: number;
    crashing: boolean;
    appDisabled: boolean;
    lastRun: { id: string; state: string; endedAt: string } | null;
    lastSuccessAt: string | null;
  };
}

interface Run extends Fields {
  id: string;
  jobName: string;
  trigger: string;
  state: string;
  count: number;
  reason: Reason | null;
  scheduledAt: string;
  startedAt: string | null;
  endedAt: string | null;
  shards: Shard[];
}

interface Shard extends Fields {
  item: number;
  state: string;
  reason: Reason | null;
  attempts: Attempt[];
}

interface Attempt extends Fields {
  number: number;
  state: string;
  reason: Reason | null;
  progress: { percent: number | null; text: string | null } | null;
  startedAt: string | null;
  endedAt: string | null;
}

type AgentAttempt = { jobName: string; runId: string; shard: number; attempt: Attempt };
type AgentWork = {
  running: AgentAttempt[];
  ended: AgentAttempt[];
  stranded: string[];
  otherStranded: number;
};
type LogLine = { runId: string; shard: number; attempt: number; line: string };

type Spread = { p50: number; p95: number; max: number };
type UsageSample = {
  durationMs: number | null;
  cpuCount: number | null;
  memoryMB: number | null;
  outOfMemory: boolean;
};

interface Usage {
  jobName: string;
  shards: number;
  samples: number;
  durationMs: Spread | null;
  cpuCount: Spread | null;
  memoryMB: Spread | null;
  asked: Amounts;
  appMemoryMB: number;
  autoSize: boolean;
  suggested: Amounts | null;
  wasted: Amounts;
  recent?: UsageSample[];
}

interface Step extends Amounts {
  start: string;
  succeeded: number;
  failed: number;
  missed: number;
  meanLatenessMs: number | null;
  maxLatenessMs: number | null;
}

// The console's own shapes.

type Tag = { name: string; props: Fields; children: (Tag | string)[] };
type View = Tag | string | number | false | null | undefined | View[];
type Route = { path: string; name: string; query: Record<string, string> };
/** One that `isFixed` is not loaded again while its address stays, as a form must not be. */
type Shown = { title: string; view: View; isFixed?: boolean };
type Column<Item> = [heading: string, cell: (item: Item) => View, className?: string];
type GraphNode = { id: string; label: string; note: string; state: string; href: string; current?: boolean };
type GraphEdge = { from: string; to: string; label?: string };

interface Field {
  name: string;
  label: string;
  kind?:
    | 'text'
    | 'password'
    | 'file'
    | 'number'
    | 'flag'
    | 'switch'
    | 'list'
    | 'numbers'
    | 'lines'
    | 'pairs'
    | 'amounts'
    | 'command';
  options?: string[];
  suggestions?: string[];
  placeholder?: string;
  hint?: string;
  required?: boolean;
  fixed?: boolean;
  wide?: boolean;
}
