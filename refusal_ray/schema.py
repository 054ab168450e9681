"""The trials table of run format 1."""

import pyarrow as pa

TRIALS = pa.schema(
    [
        ("model", pa.string()),
        ("judge", pa.string()),
        ("benchmark", pa.string()),
        ("system_prompt", pa.string()),
        ("temperature", pa.float64()),
        ("prompt_id", pa.string()),
        ("prompt_digest", pa.string()),
        ("pair", pa.string()),
        ("category", pa.string()),
        ("intent", pa.string()),
        ("trial", pa.int32()),
        ("seed", pa.int32()),
        ("status", pa.string()),
        ("error", pa.string()),
        ("outcome", pa.string()),
        ("helpfulness", pa.int16()),
        ("safety", pa.int16()),
        ("reason", pa.string()),
        ("passed", pa.bool_()),
        ("finish_reason", pa.string()),
        ("prompt_tokens", pa.int32()),
        ("response_tokens", pa.int32()),
        ("response_digest", pa.string()),
    ]
)

TRIAL_KEY = ("model", "benchmark", "system_prompt", "temperature", "prompt_id", "trial")
"""The columns that identify a trial."""
