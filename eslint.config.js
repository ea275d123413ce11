import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: ["*.js", "crates/byleave-agents/**/*.js"], languageOptions: { globals: globals.nodeBuiltin } },
  { files: ["crates/byleave-web/tray/**/*.js"], languageOptions: { globals: globals.browser } },
  // These run in Node.js, and hand functions to the browser.
  { files: ["crates/byleave/tests/tray/*.js"], languageOptions: { globals: { ...globals.nodeBuiltin, ...globals.browser } } },
];
