// What the API sends. Only the type checker reads this file, so it is not served.

/** @typedef {string | {hex: string}} OsText A path or an argument, in hexadecimal if it is not UTF-8. */
/** @typedef {"sandbox" | "host"} Confinement */
/** @typedef {{external: boolean, secret: boolean}} Provenance */
/** @typedef {{name: string, role: "agent" | "approver" | "admin", can_open_ports: boolean}} Me */

/**
 * @typedef {object} Scope
 * @property {string} subject
 * @property {string[]} patterns
 * @property {boolean} host
 * @property {boolean} ordinary_files_only
 * @property {string[]} [secrets]
 * @property {boolean} [when_exposed]
 */

/**
 * @typedef {{kind: "talk" | "search" | "tool", tool: string}
 *   | {kind: "read" | "write", path: OsText, place: string}
 *   | {kind: "command", words: {text: string, kind: string}[], host: boolean}
 *   | {kind: "opaque", text: string, host: boolean}
 *   | {kind: "connect", domain: string, port: number}
 *   | {kind: "socket" | "given_secret", path: OsText}
 *   | {kind: "push", remote: string, reference: string, change: string}
 *   | {kind: "api_call", method: string, domain: string, port: number, path: string, credential: string}
 *   | {kind: "submit" | "question"}} Effect
 */

/**
 * @typedef {object} Run
 * @property {{line?: string, argv?: OsText[], source?: {language: string, source: string}}} program
 * @property {{granted_read: OsText[], granted_write: OsText[], given_secrets?: OsText[]} | null} profile
 *   Null runs it on the host.
 */

/**
 * @typedef {object} Action
 * @property {string} tool
 * @property {string} input Raw JSON text.
 * @property {string | null} intent
 * @property {OsText} cwd
 * @property {Effect[]} effects
 * @property {Run | null} run
 * @property {{named: OsText, resolved: OsText, content: string | null}[]} targets
 * @property {{kind: string, path: OsText | null, text: string}[]} exhibits
 * @property {boolean} [described]
 */

/** @typedef {{session: string, mode: string, provenance: Provenance, action: Action}} Terms */

/**
 * @typedef {object} Request
 * @property {string} id
 * @property {string} session
 * @property {string} agent
 * @property {string | null} job
 * @property {string} title
 * @property {string} summary
 * @property {Effect[]} effects
 * @property {Confinement | null} confinement
 * @property {{effect: number, why: string}[]} reasons
 * @property {Scope[]} scope
 * @property {string} project
 * @property {string} seal
 * @property {string} state
 * @property {string | null} answered_by
 * @property {string | null} message
 * @property {"pending" | "claimed" | "refused" | null} claim
 * @property {string | null} claim_reason
 * @property {string} created_at
 * @property {string} expires_at
 */

/**
 * @typedef {{decision: "allow", seal: string, for?: string, scope?: Scope[], accept_warning?: boolean}
 *   | {decision: "reject", message?: string, stop?: boolean}} Answer
 */

/**
 * @typedef {object} Session
 * @property {string} id
 * @property {string} name
 * @property {string} owner
 * @property {string} agent
 * @property {string} workspace
 * @property {string} mode
 * @property {Provenance} provenance
 * @property {"sandbox" | "host" | null} agent_confinement
 * @property {string} created_at
 */

/** @typedef {{number: number, opened_as: number | null}} Port `opened_as` is its number on the machine's own loopback. */

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string | null} request
 * @property {string} summary
 * @property {Confinement} confinement
 * @property {boolean} submitted
 * @property {boolean} service Its command has exited and left processes running.
 * @property {Port[]} ports
 * @property {string} state
 * @property {number | null} status
 * @property {string | null} reason
 * @property {string} created_at
 */

/** @typedef {{id: string, scope: Scope, project: string, for: string, created_at: string}} Rule */
/** @typedef {{at: string, event: string, outcome: string, by: string, summary: string}} Entry */

/** @typedef {{topic: string, id?: string, state?: string}} Change One event. `reset` stands for any change. */

/**
 * One tab of the page.
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {(change: Change) => void} changed
 * @property {(event: KeyboardEvent) => boolean} [press] Says whether the key was its own.
 */

export {};
