// Jobs, with the ports and the output of the one that is open.

import { at, call, find } from "./api.js";
import { moment } from "./clock.js";
import { drawSummary, drawWhole } from "./details.js";
import { confirm } from "./dialog.js";
import { button, cap, el, fill, link } from "./dom.js";
import { List, markCurrent, neighbour } from "./list.js";
import { notify } from "./notice.js";
import { output } from "./output.js";
import { paced } from "./pace.js";
import { badge, blank, firstStep, meta, place, whose } from "./parts.js";
import { fillPorts } from "./ports.js";
import { shorten } from "./text.js";

/** @import { Change, Job, Me } from "./types.js" */

/** @param {Job} job */
const canCancel = ({ state }) => state === "queued" || state === "running";

/** @param {Job} job */
const kind = ({ service, submitted }) => (service ? "service" : submitted && "submitted");

export class Jobs {
  #me;
  /** @type {string | undefined} */
  #id;
  /** @type {Job | null} */
  #job = null;
  /** @type {ReturnType<typeof output> | null} */
  #output = null;
  #pane = el("div", { class: "pane" });
  #heading = el("h2", { tabindex: "-1" });
  #about = el("p");
  #tools = el("div", { class: "tools" });
  #ports = el("section", { class: "ports" });
  #check = paced(() => this.#read());
  #open = this.#list("Queued and running", "/jobs?open=true&limit=25", "Nothing is running.");
  #ended = this.#list("Ended", "/jobs?open=false&limit=10", "Nothing yet.");
  #lists = el("div", { class: "lists" }, this.#open.element, this.#ended.element);
  element = el("div", { class: "split" }, this.#pane, this.#lists);

  /** @param {Me} me */
  constructor(me) {
    this.#me = me;
  }

  /** @param {Change} change */
  changed({ topic, id }) {
    if (topic === "job" || topic === "reset") {
      this.#open.refresh();
      this.#ended.refresh();
    }
    if (topic !== "reset" && id !== this.#id) return;
    if (topic !== "output") this.#check();
    this.#output?.refresh();
  }

  /** @param {KeyboardEvent} event */
  press({ key, ctrlKey, metaKey }) {
    if (ctrlKey || metaKey || !["j", "k", "x"].includes(key)) return false;
    const id = neighbour(this.#lists, key);
    if (key === "x") this.#askCancel();
    else if (id) this.open(id);
    return true;
  }

  /** @param {URLSearchParams} fragment */
  show(fragment) {
    const id = fragment.get("job") ?? this.#id;
    if (id) this.open(id);
  }

  /** @param {string} id */
  open(id) {
    // So that a reload comes back to it.
    if (this.element.isConnected) history.replaceState(null, "", `#${new URLSearchParams({ job: id })}`);
    if (id === this.#id) return;
    [this.#id, this.#job, this.#output] = [id, null, null];
    markCurrent(this.#lists, id);
    this.#check();
  }

  /**
   * @param {string} title
   * @param {string} path
   * @param {string} empty
   * @returns {List<Job>}
   */
  #list(title, path, empty) {
    const choose = (/** @type {string} */ id) => {
      this.open(id);
      scrollTo(0, 0);
    };
    /** @param {Job} job */
    function draw(job) {
      const { id, summary, state, confinement, ports, created_at } = job;
      const listening = ports.map(({ number }) => `port ${number}`);
      return button(
        { class: "row", "data-id": id },
        () => choose(id),
        el("span", { class: "top" }, el("code", {}, shorten(summary, 60)), badge(state)),
        meta(...whose(job, { isLinked: false })),
        meta(confinement === "host" ? place(confinement) : confinement, kind(job), ...listening.slice(0, 3), moment(created_at)),
      );
    }
    return new List({ title, path, empty, draw, drawn: () => this.#listed() });
  }

  #listed() {
    markCurrent(this.#lists, this.#id);
    if (this.#id !== undefined) return;
    const [newest] = this.#open.items;
    if (newest) this.open(newest.id);
    else fill(this.#pane, blank("Nothing is running", "A command shows here from its start to its exit. ", firstStep()));
  }

  async #read() {
    const id = this.#id;
    if (id === undefined) return;
    /** @type {Job | null} */
    const job = await find(at("jobs", id));
    if (id !== this.#id) return;
    if (!job) return fill(this.#pane, blank("There is no such job", "It has left the history, or it is not yours to see."));
    // A job has output to show once it has become a service.
    if (this.#job?.service !== job.service) this.#drawFrame(job);
    this.#job = job;
    const hadFocus = this.#tools.contains(document.activeElement);
    const { request, state, status } = job;
    fill(
      this.#about,
      meta(...whose(job, { isLinked: true }), request && link({ request }, `request ${request}`)),
      meta(badge(state), place(job.confinement), moment(job.created_at), status !== null && `exit status ${status}`, job.reason),
    );
    fill(this.#tools, canCancel(job) && button({ "aria-keyshortcuts": "x" }, () => this.#askCancel(), "Cancel job", cap("x")));
    fillPorts(this.#ports, job, this.#me);
    if (hadFocus) this.#heading.focus();
  }

  /** @param {Job} job */
  #drawFrame({ id, summary, submitted, service }) {
    this.#output = submitted || service ? output(id) : null;
    fill(this.#heading, `${service ? "Service" : "Job"} ${id}`);
    const header = el("header", {}, el("div", {}, this.#heading, this.#about), this.#tools);
    const shown = this.#output?.element ?? el("p", { class: "note" }, "Its output goes to whoever started it. It is stored only for services and submitted code.");
    const body = el("div", { class: "body" }, drawWhole({ job: id }, summary, this.#me), this.#ports, el("h3", {}, "Output"), shown);
    fill(this.#pane, el("article", { class: "card", "aria-label": "The open job" }, header, body));
    this.#output?.refresh();
  }

  #askCancel() {
    if (!this.#job || !canCancel(this.#job)) return;
    const { id, summary } = this.#job;
    async function act() {
      /** @type {Job} */
      const job = await call(`${at("jobs", id)}/cancel`, "POST");
      notify("plain", job.state === "cancelling" ? "Cancelling:" : "Cancelled:", summary);
    }
    confirm(
      { title: "Cancel this job?", verb: "Cancel job", tone: "danger", act },
      drawSummary(summary),
      el("p", {}, "Its processes are killed. What it has changed stays changed."),
    );
  }
}
