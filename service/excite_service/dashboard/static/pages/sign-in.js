// Asks for the server's token.

import { token } from "../api.js";
import { h, replace } from "../dom.js";
import { card, failure, field } from "../widgets.js";

export function signInPage(root, proceed) {
  document.title = "Sign in · Excite";
  const refused = token.get() !== null;
  token.forget();
  for (const id of ["read-only", "change-token"]) document.getElementById(id).hidden = true;
  const secret = h("input", {
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "current-password",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(secret.value.trim());
    proceed();
  };
  replace(
    root,
    h(
      "form.sign-in",
      { onsubmit },
      card(
        "This server needs a token",
        field(
          "Token",
          secret,
          "EXCITE_READ_TOKEN to watch, or EXCITE_TOKEN to stop runs and start jobs as well.",
        ),
        refused && failure("The server refused that token."),
        h("button.primary", null, "Sign in"),
      ),
    ),
  );
  secret.focus();
}
