const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { files: ["server/**/*.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  { files: ["eslint.config.js"], languageOptions: { sourceType: "commonjs" } },
];
