import asyncio
import json
import re
import shlex
import signal

from gateway.simulator import right_answer
from tests.harness import process, program, until


async def test_the_demo_shows_a_rescue_a_quarantine_a_readmission_an_agents_turn_and_a_restart_and_keeps_serving():
    curl = program("curl")
    async with process("demo") as demo:
        command = shlex.split((await demo.printed(r"  curl (.*)\n"))[1])
        _, direct, rescued, quarantined, readmitted, turn, lone = re.split(r"(?m)^\d\. ", "".join(demo.lines))
        assert "/health says 200" in direct
        assert "!" * 20 in direct
        assert "!!" not in rescued
        assert "arc degenerated (flood" in rescued
        assert "carried on the answer after arc failed" in rescued
        assert "the text is exactly a sound engine's answer" in rescued
        assert quarantined.startswith("arc is quarantined: two canaries failed")
        assert "readmitted: two canaries were sound" in readmitted
        assert re.findall(r"\| (\w+)", turn) == ["thinking", "text", "read_file", "run_command"]
        assert "degenerated (flood" in turn
        assert "the turn is exactly a sound engine's answer" in turn
        assert re.search("degenerated.*quarantined.*restarted.*readmitted.*carried on the answer", lone, re.DOTALL)
        assert ("!!" in lone, "the text is exactly a sound engine's answer" in lone) == (False, True)

        asking = await asyncio.create_subprocess_exec(
            curl, "-sS", "--noproxy", "*", *command, stdout=asyncio.subprocess.PIPE
        )
        answer = json.loads((await asking.communicate())[0])
        assert answer["choices"][0]["message"]["content"] == right_answer("Hello").text

        async def has_traffic_of_its_own():
            return await demo.metric("in_flight") or await demo.metric("requests_total") > 3

        await until(has_traffic_of_its_own)
        demo.process.send_signal(signal.SIGINT)
        assert await demo.process.wait() == 0
    assert "Traceback" not in "".join(demo.lines)
