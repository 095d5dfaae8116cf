"""Small synthetic traces. Those in `SAMPLES` record the same run, so every format must parse to `CALLS`."""

import json

from trajectories.run import Call

TASK = "What is the weather in Oslo and Lima?"
OSLO, LIMA = {"city": "Oslo"}, {"city": "Lima"}
CALLS = [Call("weather", OSLO, "rain"), Call("weather", LIMA, "Error: no station", error=True)]
FIRST_CALL_ID, SECOND_CALL_ID = "call_4f1c9a7be2d04c11", "call_9b2e71d3aa5f4e02"
RECALL_ID = "0123456789abcdef"
NOTE = f"Check weather. From 2 verified runs; your own instructions come first.\n\n1. weather()\n[trodden:{RECALL_ID}]"


def build_user_message(text):
    return {"role": "user", "content": text}


def build_assistant_message(text):
    return {"role": "assistant", "content": text}


def build_tool_call_message(*requests):
    tool_calls = [{"id": id, "function": {"name": name, "arguments": arguments}} for id, name, arguments in requests]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


def build_tool_result_message(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


CHAT = [
    {"role": "system", "content": "Be brief."},
    build_user_message(TASK),
    build_tool_call_message(
        (FIRST_CALL_ID, "weather", json.dumps(OSLO)), (SECOND_CALL_ID, "weather", json.dumps(LIMA))
    ),
    build_tool_result_message(SECOND_CALL_ID, "Error: no station"),
    build_tool_result_message(FIRST_CALL_ID, "rain"),
    build_assistant_message("Rain in Oslo."),
]
TOOL_EXCHANGES = [(FIRST_CALL_ID, OSLO, "rain"), (SECOND_CALL_ID, LIMA, "Error: no station")]
ANTHROPIC = [
    build_user_message([{"type": "text", "text": TASK}, {"type": "image", "source": {"data": "AAAA"}}]),
    build_assistant_message(
        [{"type": "thinking", "thinking": "Be brief."}]
        + [{"type": "tool_use", "id": id, "name": "weather", "input": args} for id, args, _ in TOOL_EXCHANGES]
    ),
    build_user_message(
        [
            {"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": text}]}
            for id, _, text in TOOL_EXCHANGES
        ]
    ),
    build_assistant_message("Rain in Oslo."),
]
RESPONSES = [
    build_user_message([{"type": "input_text", "text": TASK}]),
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Be brief."}]},
    *(
        {"type": "function_call", "call_id": id, "name": "weather", "arguments": json.dumps(args)}
        for id, args, _ in TOOL_EXCHANGES
    ),
    *({"type": "function_call_output", "call_id": id, "output": text} for id, _, text in TOOL_EXCHANGES),
]
GEMINI = [
    {"role": "user", "parts": [{"text": TASK}]},
    {
        "role": "model",
        "parts": [{"text": "Be brief.", "thought": True}]
        + [{"functionCall": {"name": "weather", "args": args}} for _, args, _ in TOOL_EXCHANGES],
    },
    {
        "role": "user",
        "parts": [
            {"functionResponse": {"name": "weather", "response": {"output": text}}} for *_, text in TOOL_EXCHANGES
        ],
    },
]
LANGCHAIN = [
    {"type": "human", "data": {"content": TASK}},
    {
        "lc": 1,
        "id": ["langchain", "AIMessage"],
        "kwargs": {
            "content": "",
            "tool_calls": [{"id": id, "name": "weather", "args": args} for id, args, _ in TOOL_EXCHANGES],
        },
    },
    *({"type": "tool", "tool_call_id": id, "content": text} for id, _, text in TOOL_EXCHANGES),
]


def build_claude_record(uuid, message, **fields):
    return {
        "type": message["role"],
        "sessionId": "s1",
        "uuid": uuid,
        "cwd": "/home/sample/shop",
        "message": message,
        **fields,
    }


def build_codex_record(payload, kind="response_item"):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload}


def build_span(id, attributes, parent="root", trace="t1", **fields):
    start = 1_700_000_000 + int(id) if id.isdigit() else 1_700_000_000
    return {
        "trace_id": trace,
        "span_id": id,
        "parent_span_id": parent,
        "start_time": start,
        "attributes": attributes,
        **fields,
    }


def build_chat_span(id, input_messages, output_message, **fields):
    messages = {
        "gen_ai.input.messages": json.dumps(input_messages),
        "gen_ai.output.messages": json.dumps([output_message]),
    }
    return build_span(id, {"gen_ai.operation.name": "chat", **messages}, **fields)


def build_tool_span(id, name, args, text, **fields):
    attributes = {
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(args),
        "gen_ai.tool.call.result": text,
    }
    return build_span(id, {"gen_ai.operation.name": "execute_tool", **attributes}, **fields)


def build_otlp_document(spans):
    otlp_spans = [
        {
            "traceId": span["trace_id"],
            "spanId": span["span_id"],
            "parentSpanId": span["parent_span_id"],
            "startTimeUnixNano": str(span["start_time"] * 10**9),
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in span["attributes"].items()],
        }
        for span in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": otlp_spans}]}]}


GENAI = [
    build_chat_span("1", CHAT[:2], CHAT[2]),
    build_tool_span("2", "weather", LIMA, "Error: no station"),
    build_tool_span("3", "weather", OSLO, "rain"),
    build_chat_span("4", CHAT[:5], CHAT[5]),
]
_OUTPUT_PREFIX = "llm.output_messages.0.message"
OPENINFERENCE = [
    build_span(
        "1",
        {
            "openinference.span.kind": "LLM",
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.contents.0.message_content.text": TASK,
            f"{_OUTPUT_PREFIX}.role": "assistant",
            **{f"{_OUTPUT_PREFIX}.tool_calls.{index}.tool_call.function.name": "weather" for index in (0, 1)},
            **{
                f"{_OUTPUT_PREFIX}.tool_calls.{index}.tool_call.function.arguments": json.dumps(
                    TOOL_EXCHANGES[index][1]
                )
                for index in (0, 1)
            },
        },
    ),
    *(
        build_span(
            str(index),
            {"openinference.span.kind": "TOOL", "tool.name": "weather", "input.value": str(args), "output.value": text},
        )
        for index, (_, args, text) in enumerate(TOOL_EXCHANGES, 2)
    ),
]
GENAI_EVENTS = build_span(
    "1",
    {"gen_ai.system": "openai"},
    events=[{"name": f"gen_ai.{message['role']}.message", "attributes": message} for message in CHAT[:5]]
    + [{"name": "gen_ai.choice", "attributes": {"message": json.dumps(CHAT[5])}}],
)
JAEGER_SPANS = [
    {
        "traceID": "t1",
        "spanID": span["span_id"],
        "startTime": span["start_time"] * 10**6,
        "duration": 5,
        "tags": [{"key": key, "value": value} for key, value in span["attributes"].items()],
    }
    for span in GENAI
]
LANGFUSE = {
    "trace": {
        "id": "t1",
        "timestamp": "2026-01-01T00:00:00Z",
        "scores": [{"id": "a", "name": "correctness", "value": 1}, {"id": "b", "name": "toxicity", "value": 0}],
    },
    "observations": [
        {
            "id": "2",
            "type": "GENERATION",
            "startTime": "2026-01-01T00:00:02Z",
            "input": json.dumps(CHAT[:5]),
            "output": '"Rain in Oslo."',
        },
        {"id": "1", "type": "GENERATION", "startTime": "2026-01-01T00:00:01Z", "input": CHAT[:2], "output": CHAT[2]},
    ],
}
LANGSMITH = [
    {
        "id": "r1",
        "trace_id": "r1",
        "run_type": "llm",
        "start_time": "2026-01-01T00:00:01",
        "inputs": {"messages": [LANGCHAIN[:1]]},
    },
    {"id": "r1", "trace_id": "r1", "dotted_order": "x", "outputs": {"generations": [[{"message": LANGCHAIN[1]}]]}},
    *(
        {
            "id": id,
            "trace_id": "r1",
            "parent_run_id": "r1",
            "run_type": "tool",
            "name": "weather",
            "start_time": "2026-01-01T00:00:02",
            "inputs": {"input": str(args)},
            "outputs": {"output": text},
        }
        for id, args, text in TOOL_EXCHANGES
    ),
    {"run_id": "r1", "key": "user_feedback", "score": 0},
]
ATIF = {
    "schema_version": "ATIF-v1.6",
    "session_id": "s1",
    "steps": [
        {"source": "user", "message": TASK},
        {
            "source": "agent",
            "reasoning_content": "Be brief.",
            "tool_calls": [
                {"tool_call_id": id, "function_name": "weather", "arguments": args} for id, args, _ in TOOL_EXCHANGES
            ],
            "observation": {
                "results": [{"source_call_id": id, "content": text} for id, _, text in TOOL_EXCHANGES[::-1]]
            },
        },
    ],
}
SWE_AGENT = {
    "history": [
        {**build_user_message("A demonstration. Be brief."), "is_demo": True},
        build_user_message(f"Here's the issue text:\nISSUE:\n{TASK}\n\nINSTRUCTIONS:\nBe brief."),
        *(
            {**build_tool_call_message((id, "weather", json.dumps(args))), "action": f"weather {args['city']}"}
            for id, args, _ in TOOL_EXCHANGES
        ),
    ],
    "trajectory": [{"action": f"weather {args['city']}", "observation": text} for _, args, text in TOOL_EXCHANGES],
}
INSPECT_SAMPLE = {
    "id": 1,
    "epoch": 1,
    "target": "Be brief.",
    "messages": [
        build_user_message("attachment://a1"),
        {
            **build_assistant_message(""),
            "tool_calls": [{"id": id, "function": "weather", "arguments": args} for id, args, _ in TOOL_EXCHANGES],
        },
        build_tool_result_message(FIRST_CALL_ID, "rain"),
        {**build_tool_result_message(SECOND_CALL_ID, ""), "error": {"type": "unknown", "message": "Error: no station"}},
    ],
    "scores": {"match": {"value": "C", "explanation": "Be brief."}},
    "attachments": {"a1": TASK},
}
TAU = {
    "task_id": 3,
    "trial": 0,
    "reward": 0.0,
    "info": {"task": {"instruction": "Be brief."}},
    "traj": [*CHAT, build_user_message("###STOP###")],
}
TAU2 = {
    "id": "sim",
    "task_id": "3",
    "reward_info": {"reward": 1.0},
    "messages": [build_assistant_message("Hi!"), *CHAT],
}
AGENTDOJO = {"suite_name": "weather", "pipeline_name": "m", "user_task_id": "u1", "utility": True, "messages": CHAT}

SAMPLES = {  # Name: (records of the file, expected format, expected success).
    "envelope": ([{"messages": CHAT, "outcome": {"success": True}}], "openai-chat", True),
    "chat list": ([CHAT], "openai-chat", None),
    "a message a line": (CHAT, "openai-chat", None),
    "chat exchange": (
        [{"request": {"messages": CHAT[:5]}, "response": {"choices": [{"message": CHAT[5]}]}}],
        "openai-chat",
        None,
    ),
    "anthropic": ([{"system": "Be brief.", "messages": ANTHROPIC}], "anthropic", None),
    "responses": ([{"model": "m", "instructions": "Be brief.", "input": RESPONSES}], "openai-responses", None),
    "gemini": ([{"request": {"contents": GEMINI}, "response": {}}], "gemini", None),
    "langchain": ([LANGCHAIN], "langchain", None),
    "claude code": (
        [build_claude_record(f"u{index}", message) for index, message in enumerate(ANTHROPIC)],
        "claude-code",
        None,
    ),
    "codex": (
        [build_codex_record({"id": "s1", "cwd": "/srv/shop"}, "session_meta"), *map(build_codex_record, RESPONSES)],
        "codex-cli",
        None,
    ),
    "early codex": (
        [{"id": "s1", "timestamp": "t", "instructions": "Be brief."}, {"record_type": "state"}, *RESPONSES],
        "codex-cli",
        None,
    ),
    "swe-agent": ([SWE_AGENT], "swe-agent", None),
    "mini-swe-agent": (
        [{"trajectory_format": "mini-swe-agent-1.1", "messages": [*CHAT, {"role": "exit", "content": ""}]}],
        "mini-swe-agent",
        None,
    ),
    "atif": ([ATIF], "atif", None),
    "span dump": ([GENAI], "otel-genai", None),
    "otlp": ([build_otlp_document(GENAI[2:]), build_otlp_document(GENAI[:3])], "otel-genai", None),
    "span events": ([GENAI_EVENTS], "otel-genai", None),
    "jaeger": ([{"data": [{"traceID": "t1", "spans": JAEGER_SPANS}]}], "otel-genai", None),
    "openinference": (OPENINFERENCE, "openinference", None),
    "langfuse": ([LANGFUSE], "langfuse", True),
    "langsmith": (LANGSMITH, "langsmith", False),
    "inspect": ([{"eval": {"run_id": "r"}, "samples": [INSPECT_SAMPLE]}], "inspect-ai", True),
    "tau-bench": ([[TAU]], "tau-bench", False),
    "tau2-bench": ([{"tasks": [], "simulations": [TAU2]}], "tau2-bench", True),
    "agentdojo": ([AGENTDOJO], "agentdojo", True),
}
