// One answer in the playground's transcript.

import { isOpen, LiveTask } from "./a2a";
import { badge, el, span } from "./dom";
import { partNodes } from "./parts";
import { costOf, routeSummary } from "./routing";
import { askedCalls } from "./steps";
import { taskLink } from "./tasks";

/** @typedef {import("./dom").Child} Child */

/** @param {import("./api").Part} part */
const asksApproval = ({ data }) =>
  data?.type === "tool_approval_request" && Array.isArray(data.tools) && data.tools.every(Boolean);

export class Answer extends LiveTask {
  node = el("div", "turn answer");
  started = performance.now();

  /** How long it took to the end of its turn, if that was seen. */
  took = 0;

  /** The status whose question the person here was asked, until they answer it or stop the task. */
  asked = "";

  /** A later answer shows its task now, or the task is gone. */
  closed = false;

  /** @type {() => Child} what went wrong, for as long as that is true */
  remark = () => null;

  /**
   * @param {string} skill
   * @param {Answer} [previous] of the same task
   */
  constructor(skill, previous) {
    super();
    this.skill = skill;
    this.previous = previous;
  }

  get open() {
    return Boolean(this.id) && !this.closed && isOpen(this);
  }

  /** @returns {import("./api").Approval | undefined} */
  get approval() {
    return this.state === "input-required" ? this.message.find(asksApproval)?.data : undefined;
  }

  /** Whether it is for the caller to go on. */
  get waits() {
    return this.open && this.state.endsWith("-required") && this.approval?.by !== "manage";
  }

  /** A follow-up's stream begins with the artifacts that stand above already. */
  get output() {
    return [...this.artifacts].flatMap(([id, parts]) => {
      const before = this.previous?.artifacts.get(id);
      return before && JSON.stringify(before) === JSON.stringify(parts) ? [] : parts;
    });
  }

  /**
   * @param {Child} decision its buttons, if any
   * @param {Child} stop likewise
   */
  content(decision, stop) {
    const { approval, metadata } = this;
    const cost = costOf(metadata);
    const figures = [routeSummary(metadata), cost && `cost ${cost}`, this.took && span(this.took)];
    const message = this.message.filter((part) => !(approval && asksApproval(part)));

    return [
      el("div", "output turn", partNodes(this.output, true)),
      this.remark(),
      el("div", "message turn", partNodes(message, true), approval && askedCalls(approval.tools), decision),
      el(
        "div",
        { class: "actions hint", role: "status" },
        !this.closed && badge(this.state),
        figures.some(Boolean) && el("span", {}, figures.filter(Boolean).join(" · ")),
        this.id && taskLink(this.id, "Open task"),
        stop,
      ),
    ];
  }
}
