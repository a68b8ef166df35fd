// What the Rust side sends, and what the page's modules share.

type Phase = "waiting" | "preparing" | "turn" | "check";
type Review = "accepted" | "rejected";
type Effect = "applied" | "steering" | "recorded";
/** A phase, when it began, and when it ended if it has. */
type Bar = [Phase, number, number | null];

interface Heading {
  title: string;
  prompt: string | null;
  folder: string;
  startedAtMs: number | null;
  isLive: boolean;
  jobs: number | null;
  otherWork: string | null;
  problem: string | null;
}

interface Row {
  name: string;
  position: number;
  status: string;
  outcome: string;
  cause: { key: string; kind: string; message: string } | null;
  hasWarnings: boolean;
  hasLeftList: boolean;
  tokens: number;
  hasUnknownCost: boolean;
  durationMs: number | null;
  lanes: Bar[][];
  branch: string | null;
  commit: string | null;
  fileCount: number;
  fileRoles: string[];
  shape: { key: string; summary: string; added: number; removed: number } | null;
  review: Review | null;
  landed: string | null;
  isLeftOut: boolean;
  pullRequest: string | null;
  pullRequestState: "open" | "merged" | "closed" | null;
}

interface Entry {
  kind: "prompt" | "command" | "message" | "note";
  label: string;
  text: string;
  output: string;
}

interface Round {
  passed: boolean;
  verdict: string;
  command: string | null;
  output: string;
}

interface Detail {
  error: string | null;
  landingError: string | null;
  warnings: string[];
  answer: string | null;
  diff: string | null;
  isDiffCut: boolean;
  rounds: Round[];
  entries: Entry[];
  entriesLeftOut: number;
  threadId: string | null;
  worker: string | null;
  attempts: string | null;
}

interface TaskView {
  row: Row;
  detail: Detail;
}

interface Update {
  heading: Heading;
  replacesAll: boolean;
  rows: Row[];
}

type Action =
  | { type: "review"; review: Review | null; commits: Record<string, string | null> }
  | { type: "send"; name: string; prompt: string }
  | { type: "cancel"; name: string }
  | { type: "redo"; names: string[] }
  | { type: "jobs"; jobs: number };

/** Where the data comes from: a server, or the report's own file. */
interface Source {
  /** It is there only in a report, whose time stands still. */
  writtenAtMs?: number;
  updates(): AsyncGenerator<Update | Error>;
  task(name: string): Promise<TaskView>;
  /** For each word, the names of the tasks whose detail has it. */
  search(words: string[]): Promise<string[][]>;
  /** A report has none. */
  act?(action: Action): Promise<Effect>;
}

/** All that the user has chosen. It is kept in the address. */
interface Place {
  view: string;
  task: string;
  filter: string;
  status: string;
  sort: string;
  /** The key of the group whose tasks are all listed. */
  group: string;
  /** How far the list, and the open task, are scrolled. */
  top: string;
  read: string;
}

/** Rows under one heading. */
interface Section {
  key: string;
  title: string;
  note: string;
  rows: Row[];
  /** Its rows are alike, so one is listed for all unless the user asks for more. */
  isGroup: boolean;
}

/** One child of an element. It is built again only if its key or its inputs have changed. */
interface Part {
  key: string;
  inputs: unknown;
  build(): HTMLElement;
}

/** A line of the list. */
interface Line extends Part {
  height: number;
  row?: Row;
}

/** Time without the gaps between runs. */
interface Axis {
  lengthMs: number;
  nowMs: number;
  percentOf(atMs: number): number;
}

interface DiffLine {
  kind: "added" | "removed" | "same" | "hunk";
  text: string;
  oldNumber?: number;
  newNumber?: number;
  /** The line that it replaces, or that replaces it. */
  partner?: DiffLine;
}

interface DiffFile {
  path: string;
  /** Such as "new file mode 100644". */
  notes: string[];
  lines: DiffLine[];
}

/** It sends a prompt to the open task, and says whether that has worked. */
type Send = (prompt: string) => Promise<boolean>;
