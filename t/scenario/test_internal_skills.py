"""Internal skills in nginx -t and across a reload; t/internal.t has what callers see of them."""

from operated import status_reply

AGENT = "a2a on; a2a_skill tool { pass http://127.0.0.1:1/; internal; }"
GATEWAY = "a2a_gateway http://127.0.0.1:1/v1;"
OTHER = "a2a_skill other { pass http://127.0.0.1:1/; }"


def test_it_cannot_be_the_default_nor_is_it_suggested(lab):
    assert '"tool" is "internal"' in lab.config_error(f"{AGENT} a2a_default_skill tool;")
    assert "choose from [other, " in lab.config_error(f"{AGENT} {OTHER} a2a_default_skill z;")
    assert '"a2a_default_skill other"' in lab.config_ok(f"{AGENT} {OTHER} {GATEWAY}")
    assert "a2a_default_skill" not in lab.config_ok(f"{AGENT} {GATEWAY}")
    assert 'add an "a2a_skill" that is not "internal"' in lab.config_ok(AGENT)


def test_a_task_takes_no_follow_up_once_its_skill_is_internal(lab):
    mock = lab.mock(status_reply("INPUT_REQUIRED"))
    server = f"a2a on; {OTHER} a2a_skill ask {{ pass {mock.url}; @ }}"
    nginx = lab.nginx(server.replace("@", ""))

    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    task = nginx.rpc("SendMessage", {"message": message, "metadata": {"skill": "ask"}}).result
    nginx.reload(server=server.replace("@", "internal;"))

    message |= {"messageId": "2", "taskId": task["task"]["id"]}
    assert nginx.rpc("SendMessage", {"message": message}).error["message"] == "Unknown skill: ask"
    assert len(mock.requests) == 1
