// How a run is doing, in the same words in the list and on its own page.

import { h } from "../dom.js";
import { count, duration, percent } from "../format.js";

export const isLive = ({ state }) => state === "running" || state === "stopping";

export const isSilent = (session) => isLive(session) && session.idle_s > Math.max(5, 3 * session.dt);

/** The share of the run that is done, under whichever stop rule is nearest. Null if there is none. */
function share({ stop, accuracy, samples }) {
  // Error falls as the square root of the samples, so the squared ratio is the share of rig time.
  const byAccuracy = stop.accuracy && (accuracy == null ? 0 : (stop.accuracy / accuracy) ** 2);
  const bySamples = stop.max_samples && samples / stop.max_samples;
  return byAccuracy == null && bySamples == null
    ? null
    : Math.min(1, Math.max(byAccuracy ?? 0, bySamples ?? 0));
}

export function goal({ stop }) {
  if (stop.accuracy) return `goal ${percent(stop.accuracy)}`;
  return stop.max_samples ? `runs to ${count(stop.max_samples)} samples` : "runs until stopped";
}

export function progressBar(session) {
  const value = share(session);
  return (
    value != null && h("progress", { value: value.toFixed(3), "aria-label": "Progress toward the stop rule" })
  );
}

export function lastHeard(session) {
  const idle = session.idle_s;
  if (idle == null) return "never";
  const words = idle < 2 ? "just now" : `${duration(Math.round(idle))} ago`;
  return isSilent(session)
    ? h("span.overdue", { title: "The run has not ended, but the rig is silent." }, words)
    : words;
}
