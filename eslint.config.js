import js from '@eslint/js';
import globals from 'globals';

export default [
  { ignores: ['target/'] },
  js.configs.recommended,
  { files: ['scheduler/console/**'], languageOptions: { globals: globals.browser } },
  { files: ['tests/console/**'], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
