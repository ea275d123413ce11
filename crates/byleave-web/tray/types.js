// What the API sends. Only the type checker reads this file, so it is not served.

/** @typedef {string | {hex: string}} OsText A path or an argument, in hexadecimal if it is not UTF-8. */
/** @typedef {"sandbox" | "host"} Confinement */
/** @typedef {{external: boolean, secret: boolean}} Provenance */
/**
 * @typedef {object} Me
 * @property {string} name
 * @property {string} person
 * @property {"agent" | "approver" | "admin" | "auditor"} role
 * @property {string[]} groups
 * @property {boolean} is_team
 * @property {boolean} can_open_ports
 * @property {boolean} can_undo
 */

/**
 * What a request, a job, a rule and a row of history say about whose they are. An old one can lack some of it.
 * @typedef {object} Whose
 * @property {string | null} project
 * @property {string | null} agent
 * @property {string | null} session
 * @property {string | null} session_title
 * @property {string | null} subagent
 * @property {Origin | null} [machine]
 */

/** @typedef {{id: string, name: string, person: string}} Origin The joined machine that something comes from. */
/**
 * @typedef {Origin & MachineFields} Machine
 * @typedef {object} MachineFields
 * @property {"joined" | "left" | "revoked"} state
 * @property {string} version
 * @property {number | null} policy_version
 * @property {string | null} policy_problem
 * @property {string} last_contact_at
 * @property {string[]} breaks
 */
/**
 * @typedef {object} Policy
 * @property {string | null} name
 * @property {number} version
 * @property {string} expires_at
 * @property {"keep" | "ask" | "stop"} when_expired
 * @property {string} published_by
 * @property {string} published_at
 * @property {string} key
 * @property {string} text
 */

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
 *   | {kind: "server_need", server: string, need: string, projects_definition: string | null}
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

/** @typedef {{owner: string, session: string, mode: string, provenance: Provenance, action: Action}} Terms */

/**
 * @typedef {object} Request
 * @property {Origin | null} machine
 * @property {string[]} second_person
 * @property {string} id
 * @property {string} session
 * @property {string} session_title
 * @property {string} agent
 * @property {string | null} subagent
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
 * @property {string | null} settled_at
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
 * @property {string} title
 * @property {"waiting" | "working" | "idle" | "ended"} state
 * @property {string[]} approvers
 * @property {string} last_active_at
 * @property {string} project
 * @property {string} workspace
 * @property {string} mode
 * @property {Provenance} provenance
 * @property {"sandbox" | "host" | null} agent_confinement
 * @property {string} created_at
 */

/** @typedef {{number: number, opened_as: number | null}} Port `opened_as` is its number on the machine's own loopback. */

/**
 * @typedef {Whose & JobFields} Job
 * @typedef {object} JobFields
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

/** @typedef {Whose & {id: string, scope: Scope, for: string, created_at: string}} Rule */
/** @typedef {{id: string, project: string, scope: Scope[], prompts_saved: number, example: string}} Suggestion */
/** @typedef {{at: string, event: string, outcome: string, by: string, seal: string | null}} Entry */
/** @typedef {{id: string, name: string, created_at: string}} Device */

/**
 * @typedef {Whose & ActivityFields} Activity One row of history.
 * @typedef {object} ActivityFields
 * @property {string | null} person
 * @property {number} number
 * @property {string} at
 * @property {string | null} workspace
 * @property {string | null} turn
 * @property {string} label
 * @property {string[]} marks
 * @property {string} summary
 * @property {string | null} intent
 * @property {string | null} part_of
 * @property {Confinement | null} confinement
 * @property {string} outcome
 * @property {string | null} reason
 * @property {string} by
 * @property {{id: string, origin: string, text: string}[]} rules
 * @property {string | null} request
 * @property {string | null} job
 * @property {number} times
 */

/**
 * @typedef {Activity & DetailFields} ActivityDetails
 * @typedef {object} DetailFields
 * @property {import("./sheet.js").Line[]} content
 * @property {string[]} files
 * @property {boolean} may_have_changed_files
 * @property {Entry[]} entries
 */

/** @typedef {{summary: string, count: number, last: number}} Routine */
/** @typedef {{activity: Activity} | {routine: Routine}} Part */
/** @typedef {{id: string | null, prompt: string | null, at: string, parts: Part[]}} Turn */
/**
 * @typedef {object} Story
 * @property {number} actions
 * @property {number} prompts
 * @property {number} refusals
 * @property {boolean} is_cut
 * @property {string[]} changing_turns
 * @property {Turn[]} turns
 */

/** @typedef {{path: string, change: string, left_alone: string | null, diff: string | null}} FileChange */
/** @typedef {{turn: string, files: FileChange[]}} Changes */

/** @typedef {{topic: string, id?: string, state?: string}} Change One event. `reset` stands for any change. */

/**
 * One tab of the page.
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {(change: Change) => void} changed
 * @property {(fragment: URLSearchParams) => void} [show] Goes to what the address names.
 * @property {(event: KeyboardEvent) => boolean} [press] Says whether the key was its own.
 */

export {};
