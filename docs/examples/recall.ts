// A tool loop on the Chat Completions API that can recall what Plimsoll removed.
//
//     npm install && plimsoll run -- node recall.ts MODEL TASK

import { readFile } from 'node:fs/promises';
import OpenAI from 'openai';

function tool(name: string, description: string, types: Record<string, string>): OpenAI.ChatCompletionFunctionTool {
  const properties = Object.fromEntries(Object.entries(types).map(([argument, type]) => [argument, { type }]));
  return { type: 'function', function: { name, description, parameters: { type: 'object', properties } } };
}

const tools = [
  tool('read_file', 'Read a text file.', { path: 'string' }),
  tool(
    'recall_history',
    'Search the earlier parts of this conversation that were removed to fit the context window. ' +
      'Give exact words, names, paths or numbers as `query`, or read the messages numbered `from` to `to`.',
    { query: 'string', from: 'integer', to: 'integer' },
  ),
];

async function answer(call: { name: string; arguments: string }): Promise<string> {
  // Plimsoll replaces this text with the passages that it finds.
  if (call.name === 'recall_history') return 'No Plimsoll proxy answered this call, so nothing was searched.';
  return readFile(JSON.parse(call.arguments).path, 'utf8').catch(String);
}

const [model, task] = process.argv.slice(2);
if (!model || !task) throw new Error('give a model and a task');

const client = new OpenAI(); // It reads OPENAI_BASE_URL and OPENAI_API_KEY.
const messages: OpenAI.ChatCompletionMessageParam[] = [{ role: 'user', content: task }];
while (true) {
  const message = (await client.chat.completions.create({ model, messages, tools })).choices[0]?.message;
  if (!message?.tool_calls?.length) {
    console.log(message?.content);
    break;
  }
  messages.push(message);
  for (const call of message.tool_calls.filter((call) => call.type === 'function')) {
    messages.push({ role: 'tool', tool_call_id: call.id, content: await answer(call.function) });
  }
}
