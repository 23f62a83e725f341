// A tool loop on the Vercel AI SDK with its default OpenAI provider, which refers to earlier items by their ids.

import { readFile } from 'node:fs/promises';
import { openai } from '@ai-sdk/openai';
import { generateText, jsonSchema, stepCountIs, tool } from 'ai';

const [model, prompt] = process.argv.slice(2);
const read = tool({
  description: 'Read a text file.',
  inputSchema: jsonSchema<{ path: string }>({ type: 'object', properties: { path: { type: 'string' } } }),
  execute: ({ path }) => readFile(path, 'utf8'),
});
const { text } = await generateText({
  model: openai(model),
  prompt,
  providerOptions: { openai: { reasoningEffort: 'low' } },
  tools: { read_file: read },
  stopWhen: stepCountIs(200),
});
console.log(text);
