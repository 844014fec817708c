// Numbers, times and names as people read them.

export const NONE = "–";

export function number(value, digits = 4) {
  if (!Number.isFinite(value)) return NONE;
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  return size !== 0 && (size < 1e-4 || size >= 1e7)
    ? rounded.toExponential().replace("e+", "e")
    : String(rounded);
}

export const count = (value) => value.toLocaleString("en-US");

export function percent(fraction) {
  if (!Number.isFinite(fraction)) return NONE;
  return fraction > 10 ? "> 1000 %" : `${number(100 * fraction, fraction < 0.1 ? 2 : 3)}\u00a0%`;
}

export const fit = (value) =>
  Number.isFinite(value) ? `${value < -999 ? number(value, 2) : value.toFixed(1)}\u00a0%` : NONE;

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return NONE;
  if (seconds > 0 && seconds < 1) return `${number(1000 * seconds, 3)} ms`;
  if (seconds < 100) return `${number(seconds, seconds < 10 ? 2 : 3)} s`;
  const [size, unit] = seconds < 6000 ? [60, "min"] : seconds < 172800 ? [3600, "h"] : [86400, "days"];
  return `${Math.round(seconds / size)} ${unit}`;
}

export const moment = (epoch) =>
  new Date(1000 * epoch).toLocaleString([], {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
  });

/** `noise_bound` as "Noise bound". A symbol such as `na` or `A_std` stays as it is. */
export function label(key) {
  const words = key.replaceAll("_", " ").replace(/ hz$/, " (Hz)");
  return key.length <= 2 ? key : words[0].toUpperCase() + words.slice(1);
}

export const withUnit = ({ name, unit }) =>
  unit && !name.includes(`(${unit})`) && !name.includes(`[${unit}]`) ? `${name} (${unit})` : name;

export const title = ({ name, id }) => name || id;

export const fileName = (name, suffix) => name.replace(/[^\p{L}\p{N}_-]+/gu, "-").slice(0, 80) + suffix;

export const settings = (params) =>
  Object.entries(params)
    .filter(([, value]) => value != null)
    .map(([key, value]) => `${key}=${typeof value === "string" ? value : JSON.stringify(value)}`)
    .join(", ");
