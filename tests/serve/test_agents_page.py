"""docs/agents.md, run as it is written, with the real model."""

import re
from pathlib import Path

from tests.serve.servers import launched

PAGE = Path(__file__).parents[2] / "docs/agents.md"


def test_the_page_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    text, names = PAGE.read_text(), {"__name__": __name__}
    [command] = re.findall(r"```sh\naccel serve (.*)\n```", text)
    with launched(tmp_path / "log", *command.split(), "--port", 0, "--threads", 1) as server:
        for code in re.findall(r"(?s)```python\n(.*?)```", text):
            exec(code.replace("http://127.0.0.1:8000", server.url), names)
    assert names["place"] in ("Oslo", "Rome") and names["answer"].usage.completion_tokens
    assert re.search(r'(?s)\n(good|bad)\n.+\n\{"mood": ?"(good|bad)"\}\n$', capsys.readouterr().out)
