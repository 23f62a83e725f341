"""An OpenAI Agents SDK program with one shell tool. Each run continues the last one's conversation."""

import subprocess
import sys
from pathlib import Path

from agents import Agent, Runner, SQLiteSession, function_tool


@function_tool
def bash(command: str) -> str:
    """Run a shell command, and return what it printed."""
    return subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=False).stdout


def main(model: str, prompt: str) -> None:
    agent = Agent(name="worker", model=model, instructions=Path("AGENTS.md").read_text(), tools=[bash])
    session = SQLiteSession("only", Path.home() / "session.db")
    print(Runner.run_sync(agent, prompt, session=session, max_turns=200).final_output)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
