"""a2a_pass before official servers, while they, their cards or nginx's workers come and go."""

import pytest

from agents import SDKS, Agent, shared_server, wait_state
from dialects import Rpc10, chunk, message, read_until, refusal, state, status, streamed_text, text
from harness import Gate, wait_for

each_sdk = pytest.mark.parametrize("sdk", SDKS)


@pytest.fixture
def new_agent(request):
    def new(sdk, *arguments, **options):
        agent = Agent(shared_server(sdk), *arguments, **options)
        request.addfinalizer(agent.stop)
        return agent

    return new


@pytest.fixture
def front(lab):
    """Starts nginx before a target, and returns a caller."""

    def start(target, more="", **settings):
        config = f"a2a on; a2a_key ann ann-key; a2a_pass {target}; {more}"
        return Rpc10(lab.nginx(config, **settings), "ann-key")

    return start


def card(caller):
    return caller.client.get("/.well-known/agent-card.json").json


def completes(caller):
    return state(caller.send(message("a"))["task"]) == "COMPLETED"


@each_sdk
def test_the_card_is_the_agents_but_leads_to_nginx(new_agent, front, lab, sdk):
    """Nor do calls follow the agent's card to the host that it names."""
    elsewhere = lab.mock()
    agent = new_agent(sdk).start(origin=elsewhere.url)
    ann = front(agent.url)

    assert completes(ann) and not elsewhere.requests
    ours = card(ann)
    assert (ours["name"], ours["description"]) == ("Scripted", "Does what it is told.")
    assert [(skill["id"], skill["tags"]) for skill in ours["skills"]] == [("obey", ["test"])]
    assert {each["url"] for each in ours["supportedInterfaces"]} == {f"{ann.client.url}/a2a"}


def test_an_agent_that_is_down_at_start_is_used_once_it_is_up(new_agent, front):
    agent = new_agent("python-1")
    ann = front(agent.url)
    task = ann.send(message("a"))["task"]
    assert state(task) == "FAILED" and "remote agent" in text(task["status"]["message"])

    agent.start()
    wait_for(lambda: completes(ann), "a send to succeed")
    assert card(ann)["name"] == "Scripted" and len(agent.turns) == 1


@pytest.mark.parametrize(
    "before, after",
    [
        (("python-0.3", "JSONRPC"), ("python-1", "JSONRPC")),
        (("js-0.3", "JSONRPC"), ("js-1", "JSONRPC")),
        (("js-1", "JSONRPC"), ("js-0.3", "JSONRPC")),
        (("python-1", "JSONRPC"), ("python-1", "HTTP+JSON")),
        (("python-1", "JSONRPC"), ("python-1", "JSONRPC", False)),
        (("python-0.3", "JSONRPC"), ("python-0.3", "JSONRPC", False)),
        (("js-0.3", "JSONRPC"), ("js-0.3", "JSONRPC", False)),
        (("js-1", "HTTP+JSON"), ("js-1", "HTTP+JSON", False)),
    ],
    ids=lambda kind: "-".join(map(str, kind)),
)
def test_a_deploy_that_changes_the_card_needs_no_reload(new_agent, front, before, after):
    old, new = new_agent(*before).start(), new_agent(*after)
    ann = front(old.url)
    assert completes(ann)

    new.tap, new.url = old.tap, old.url
    new.start(name="Second", skills=[{"id": "new", "name": "N", "description": "D", "tags": ["t"]}])
    wait_for(lambda: completes(ann), "a send to succeed")
    ours = card(ann)
    assert (ours["name"], [skill["id"] for skill in ours["skills"]]) == ("Second", ["new"])
    assert (len(old.turns), len(new.turns)) == (1, 1)


def test_a_required_extension_is_required_of_callers(new_agent, front):
    uri = "https://example.com/terms/v1"
    agent = new_agent("js-1").start(extensions=[{"uri": uri, "required": True}])
    ann = front(agent.url)
    wait_for(lambda: card(ann)["capabilities"].get("extensions"), "the agent's card")
    assert card(ann)["capabilities"]["extensions"][0]["required"] is True

    assert refusal(ann.send, message("a")).code == -32008 and not agent.turns
    task = ann.send(message("a"), headers={"A2A-Extensions": uri})["task"]
    assert state(task) == "COMPLETED"


@pytest.mark.parametrize(
    "kind",
    [
        ("python-0.3", "HTTP+JSON"),
        ("python-1", "JSONRPC"),
        ("js-0.3", "JSONRPC", False),
        ("js-1", "HTTP+JSON"),
    ],
    ids=lambda kind: "-".join(map(str, kind)),
)
def test_an_agent_that_restarts_and_forgets_fails_its_tasks(new_agent, front, kind):
    agent = new_agent(*kind).start()
    ann = front(agent.url)
    agent.will(status("INPUT_REQUIRED", "Which?"))
    waiting = ann.send(message("a"))["task"]
    agent.will(chunk("Hal"), Gate())
    running = read_until(ann.stream(message("a")), "Hal")[0]["task"]

    agent.start()
    running = wait_state(ann, running, "FAILED")
    assert text(*running["artifacts"]) == "Hal"
    waiting = ann.send(message("red", taskId=waiting["id"]))["task"]
    assert state(waiting) == "FAILED" and len(agent.turns) == 2
    for task, turn in zip((waiting, running), agent.turns, strict=True):
        cause = text(task["status"]["message"])
        assert "remote agent" in cause and turn["taskId"] not in cause
    assert completes(ann)


def test_a_task_outlasts_the_agents_refusing_connections(new_agent, front):
    agent = new_agent("js-1").start()
    ann = front(agent.url)
    agent.will(chunk("Hel"), gate := Gate(), chunk("lo", append=True), status("COMPLETED"))
    stream = ann.stream(message("a"))
    seen = read_until(stream, "Hel")

    agent.tap.stop()
    ann.client.wait_log("Connection refused")
    gate.open()
    agent.tap.start(agent.port)
    seen += stream
    assert streamed_text(seen) == "Hello" and state(seen[-1]["statusUpdate"]) == "COMPLETED"


def test_tasks_outlive_a_killed_worker(new_agent, lab):
    """All kinds of agent at once, as each death takes seconds to notice."""
    agents = [new_agent(sdk, streaming=on).start() for sdk in SDKS for on in (True, False)]
    skills = (f"a2a_skill s{n} {{ agent {agent.url}; }}" for n, agent in enumerate(agents))
    ann = Rpc10(lab.nginx(f"a2a on; a2a_key ann ann-key; {' '.join(skills)}"), "ann-key")
    away, back = Gate(), Gate()
    tasks = []
    for number, agent in enumerate(agents):
        more = chunk("ab", append=True), back, chunk("c", append=True)
        agent.will(chunk("ab"), away, *more, status("COMPLETED"))
        stream = ann.stream(message("a"), metadata={"skill": f"s{number}"})
        tasks.append(read_until(stream, "ab")[0]["task"])

    ann.client.kill_worker()
    away.open()
    streams = [ann.subscribe(task["id"]) for task in tasks]
    seen = [read_until(stream, "abab") for stream in streams]
    back.open()

    for agent, stream, items in zip(agents, streams, seen, strict=True):
        items += stream
        assert streamed_text(items) == "ababc" and state(items[-1]["statusUpdate"]) == "COMPLETED"
        assert len(agent.turns) == 1


@pytest.mark.parametrize("sdk, streaming", [("js-1", False), ("python-0.3", True)])
def test_replicas_stay_sticky_behind_an_upstream(new_agent, front, store, sdk, streaming):
    replicas = [new_agent(sdk, streaming=streaming).start() for _ in range(2)]
    servers = "".join(f"server 127.0.0.1:{replica.tap.port};" for replica in replicas)
    upstream = f"upstream replicas {{ hash $a2a_context_id consistent; {servers} }}"
    location = "location /replicas/ { internal; proxy_pass http://replicas/; }"
    ann = front("/replicas", location, http=upstream, store=store, workers=2)

    # A replica that was asked about the other's task would not know it.
    tasks = []
    while len(tasks) < 6 or not all(replica.turns for replica in replicas):
        assert len(tasks) < 40, "one replica gets everything"
        for replica in replicas:
            replica.will(status("INPUT_REQUIRED", "Which?"))
        tasks.append(ann.send(message("a"))["task"])
    for replica in replicas:
        replica.plans.clear()

    for task in tasks[::2]:
        assert text(*ann.send(message("b", taskId=task["id"]))["task"]["artifacts"]) == "b"
    for task in tasks[1::2]:
        ann.cancel(task["id"])
    wait_for(lambda: sum(len(r.cancels) for r in replicas) == len(tasks) // 2, "the cancels")

    for task in tasks:
        assert state(ann.send(message("c", contextId=task["contextId"]))["task"]) == "COMPLETED"
    first, second = ({turn["contextId"] for turn in replica.turns} for replica in replicas)
    assert len(first) + len(second) == len(tasks)
