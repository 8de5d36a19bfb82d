"""Real agents, each set up by the manual's own recipe in a temporary home."""

import asyncio
import json
import os
import re
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "clients.md"
KEY = "an-agents-key"
TASK = "Write the two marker files."
PATIENCE_SECONDS = 100


@dataclass
class Run:
    status: int
    answer: str
    errors: list
    """All that the agent reported, and its own retries."""
    events: list


class Agent:
    """Subclasses say how it is set up and how its report is read."""

    def __init__(self, folder, url, idle_seconds=None):
        self.home, self.work = folder / "home", folder / "work"
        self.home.mkdir()
        self.work.mkdir()
        self.url = url
        self.idle_ms = idle_seconds and int(idle_seconds * 1000)
        self.environment = {"HOME": str(self.home), "KEY": KEY}
        self.environment["PATH"] = os.pathsep.join([os.environ["LLM_GATEWAY_AGENTS"], os.environ["PATH"]])

    def recipe(self, heading):
        block = re.search(rf"### {heading}\n.*?```\w+\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
        return block.replace("http://localhost:8080", self.url)

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def files(self):
        return {path.name: path.read_text() for path in self.work.glob("*.txt")}

    async def run(self, task=TASK, *, resume=False):
        """The agent's proxy is a listener of our own, which notes any attempt to reach another host."""
        elsewhere = []

        async def note(reader, writer):
            elsewhere.append(await reader.readline())
            writer.close()

        async with await asyncio.start_server(note, "127.0.0.1", 0) as proxy:
            address = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            proxies = {
                "HTTPS_PROXY": address,
                "HTTP_PROXY": address,
                "NO_PROXY": "127.0.0.1",
                "NODE_USE_ENV_PROXY": "1",
            }
            status, printed = await self._execute(self.command(resume), task, self.environment | proxies)
        assert not elsewhere, elsewhere
        events = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
        assert events, printed
        return Run(status, *self.read(events), events)

    async def _execute(self, command, task, environment):
        pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
        child = await asyncio.create_subprocess_exec(
            *("sh", "-c", command, "sh", task),
            cwd=self.work,
            env=environment,
            start_new_session=True,
            stderr=asyncio.subprocess.STDOUT,
            **pipes,
        )
        try:
            printed, _ = await asyncio.wait_for(child.communicate(), PATIENCE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        return child.returncode, printed.decode()


class ClaudeCode(Agent):
    shell_tool, command_key = "Bash", "command"

    def command(self, resume):
        self.environment |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
        if self.idle_ms:
            self.environment["CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS"] = str(self.idle_ms)
        flags = "--output-format stream-json --verbose --permission-mode acceptEdits --allowedTools 'Bash(echo *)'"
        return f'{self.recipe("Claude Code").rstrip()} -p "$1" {flags}' + " --continue" * resume

    def read(self, events):
        errors = [event for event in events if event.get("is_error") or event.get("subtype") == "api_retry"]
        blocks = [block for event in events if event["type"] == "user" for block in event["message"]["content"]]
        errors += [block for block in blocks if isinstance(block, dict) and block.get("is_error")]
        return events[-1].get("result", ""), errors


class Codex(Agent):
    shell_tool, command_key = "exec_command", "cmd"

    def command(self, resume):
        idle = f"stream_idle_timeout_ms = {self.idle_ms}\n" if self.idle_ms else ""
        self.write(".codex/config.toml", self.recipe("Codex") + idle)
        off = ("analytics.enabled", "feedback.enabled", "check_for_update_on_startup", "features.plugins")
        flags = " ".join(f"-c {key}=false" for key in off)
        action = "resume --last" if resume else ""
        return f'codex exec --json --skip-git-repo-check --sandbox workspace-write {flags} {action} "$1"'

    def read(self, events):
        items = [event["item"] for event in events if event["type"] == "item.completed"]
        errors = [event for event in events if event["type"] in ("error", "turn.failed")]
        errors += [item for item in items if item["type"] == "error" or item.get("exit_code")]
        # It says this of every model but OpenAI's, before its first request.
        errors = [error for error in errors if not error.get("message", "").startswith("Model metadata for")]
        texts = [item["text"] for item in items if item["type"] == "agent_message"]
        return texts[-1] if texts else "", errors


class Opencode(Agent):
    shell_tool, command_key = "bash", "command"

    def command(self, resume):
        self.write(".config/opencode/opencode.json", self.recipe("opencode"))
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        self.environment |= {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {"npm_config_offline": "true"}
        return 'opencode run --pure --format json "$1"'

    def read(self, events):
        errors = [event for event in events if event["type"] == "error"]
        errors += [event for event in events if event["type"] == "tool_use" and "error" in event["part"]["state"]]
        texts = [event["part"]["text"] for event in events if event["type"] == "text"]
        return texts[-1] if texts else "", errors


class QwenCode(ClaudeCode):
    """It reports as Claude Code does."""

    shell_tool, command_key = "run_shell_command", "command"

    def command(self, resume):
        off = {"general": {"enableAutoUpdate": False}, "privacy": {"usageStatisticsEnabled": False}}
        self.write(".qwen/settings.json", json.dumps(off | {"memory": {"enableManagedAutoMemory": False}}))
        return f'{self.recipe("Qwen Code").rstrip()} -p "$1" --output-format stream-json --yolo'


class Pi(Agent):
    shell_tool, command_key = "bash", "command"

    def command(self, resume):
        self.write(".pi/agent/models.json", self.recipe("pi"))
        return 'pi --model gateway/qwen --offline --mode json -p "$1"'

    def read(self, events):
        errors = [event for event in events if event.get("isError") or event["type"] == "auto_retry_start"]
        last = [event["message"] for event in events if event["type"] == "message_end"][-1]
        return "".join(part.get("text", "") for part in last["content"]), errors


class VercelAi(Agent):
    """A small agent, which leaves every option of the SDK alone."""

    shell_tool, command_key = "run", "command"
    PROGRAM = """
        import { execSync } from "node:child_process";
        import { jsonSchema, stepCountIs, streamText } from "ai";
        const inputSchema = jsonSchema({ type: "object", properties: { command: { type: "string" } } });
        const run = { inputSchema, execute: ({ command }) => String(execSync(command)) };
        const result = streamText({ model, tools: { run }, prompt: process.argv[2], stopWhen: stepCountIs(5) });
        for await (const part of result.fullStream) console.log(JSON.stringify(part));
        console.log(JSON.stringify({ type: "answer", text: await result.text }));
    """

    def command(self, resume):
        self.write("agent.mjs", self.recipe("Vercel AI SDK") + self.PROGRAM)
        (self.home / "node_modules").symlink_to(Path(os.environ["LLM_GATEWAY_AGENTS"]).parent)
        return 'node ~/agent.mjs "$1"'

    def read(self, events):
        return events[-1].get("text"), [event for event in events if "error" in event["type"] or event.get("warnings")]
