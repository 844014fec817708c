// Repeats a read while its page is in view, and says so at the top when what is shown has gone stale.

const PATIENCE_MS = 8000;
const troubles = new Map();

function report(poller, message) {
  if (message) troubles.set(poller, message);
  else troubles.delete(poller);
  const banner = document.getElementById("trouble");
  banner.textContent = troubles.values().next().value ?? "";
  banner.hidden = !troubles.size;
  document.body.classList.toggle("stale", !banner.hidden);
}

/**
 * Awaits `read()`, pauses `seconds`, and repeats until `signal` aborts or `read` returns false.
 * One read is under way at a time, so a slow server is never piled on. Returns a function that cuts the pause short.
 */
export function poll(signal, seconds, read, { mayBeSlow = false } = {}) {
  let wake = () => {};
  let hurried = false;
  const hurry = () => {
    hurried = true;
    wake();
  };
  document.addEventListener("visibilitychange", hurry, { signal });
  signal.addEventListener("abort", () => report(read));

  (async () => {
    let freshAt = new Date();
    const stale = (why) =>
      signal.aborted || report(read, `${why} Last updated ${freshAt.toLocaleTimeString()}.`);
    while (!signal.aborted) {
      hurried = false;
      const slow = mayBeSlow ? 0 : setTimeout(stale, PATIENCE_MS, "The server is slow to answer.");
      try {
        const again = document.hidden || (await read());
        report(read);
        freshAt = new Date();
        if (again === false) return;
      } catch (error) {
        if (signal.aborted) return;
        // The router shows the sign-in form, or says that the item is gone.
        if ([401, 404].includes(error.status))
          return void dispatchEvent(new CustomEvent("refused", { detail: error }));
        if (error.status === undefined) reportError(error);
        stale(error.message);
      } finally {
        clearTimeout(slow);
      }
      if (!hurried) await new Promise((resolve) => setTimeout((wake = resolve), 1000 * seconds));
    }
  })();
  return hurry;
}
