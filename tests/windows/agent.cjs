#!/usr/bin/env node
// Writes down its arguments and its base URL, waits until that file is gone, and exits with 7.

const fs = require('node:fs');

fs.writeFileSync('started.part', JSON.stringify({ words: process.argv.slice(2), url: process.env.OPENAI_BASE_URL }));
fs.renameSync('started.part', 'started.json');
setInterval(() => fs.existsSync('started.json') || process.exit(7), 100);
