from pathlib import Path


def test_a_config_a_rubric_and_a_system_prompt_may_be_utf16(cli, sweep, server, no_report):
    files = {
        "mine.yaml": "rubric: rubric.md\nsweep: {system_prompts: [system.txt]}",
        "rubric.md": "Judge,\nZoë.",
        "system.txt": "Help,\nZoë.",
    }
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-16", newline="\r\n")
    cli("run", "--config-name", "mine.yaml", *sweep)
    assert server.judge_requests[0]["messages"][0]["content"] == files["rubric.md"]
    assert server.model_requests[0]["messages"][0]["content"] == files["system.txt"]
