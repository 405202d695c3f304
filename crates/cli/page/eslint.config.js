import js from "@eslint/js";

export default [
  js.configs.recommended,
  // tsc knows the globals.
  { rules: { "no-undef": "off", "no-shadow": "error", "prefer-const": "error", eqeqeq: "error" } },
  {
    files: ["src/*.js"],
    rules: {
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Text from a cluster must stay text: use make() or fill().",
        })),
      ],
    },
  },
];
