import pytest

from tests.serve.servers import serving


def pytest_itemcollected(item):
    """The client marks `completions.create` as deprecated."""
    item.add_marker(pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning"))


@pytest.fixture(scope="module")
def server(tiny_llama):
    with serving(tiny_llama) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def agent(tiny_agent):
    """A server whose model has Qwen's way of reasoning and of calling tools."""
    with serving(tiny_agent) as endpoint:
        yield endpoint


@pytest.fixture
def prompts(agent, monkeypatch):
    """The text of each prompt that reaches the engine."""
    seen, submit, decode = [], agent.engine.submit, agent.engine.llm.engine.tokenizer.decode

    def recorded(requests):
        seen.append(decode(requests[0].prompt, skip_special_tokens=False))
        return submit(requests)

    monkeypatch.setattr(agent.engine, "submit", recorded)
    return seen
