"""Times one peer on one job. Runs in the peers' own environment: peers.py JOB.json RESULT.json"""

import json
import sys
import tempfile
import time
from pathlib import Path


def timed(work):
    start = time.perf_counter()
    result = work()
    return {"seconds": time.perf_counter() - start, "result": result}


def instances(kind, arguments):
    from lm_eval.api.instance import Instance

    return [Instance(kind, {}, each, index) for index, each in enumerate(arguments)]


def lm_eval_local(job):
    from lm_eval.models.huggingface import HFLM

    model = HFLM(
        job["model"],
        device=job.get("device", "cpu"),
        dtype=job.get("dtype", "float32"),
        batch_size=job["batch"],
    )
    texts = [model.apply_chat_template([{"role": "user", "content": prompt}]) for prompt in job["prompts"]]
    if job.get("choices"):
        asked = instances("loglikelihood", [(text, choice) for text in texts for choice in job["choices"]])
        return timed(lambda: [score for score, _ in model.loglikelihood(asked, disable_tqdm=True)])
    settings = {
        "until": [model.tokenizer.eos_token],
        "max_gen_toks": job["max_new_tokens"],
        "do_sample": False,
    }
    asked = instances("generate_until", [(text, settings) for text in texts])
    return timed(lambda: model.generate_until(asked, disable_tqdm=True))


def lm_eval_api(job):
    from lm_eval.api.model import CachingLM
    from lm_eval.models.openai_completions import LocalChatCompletion

    url = job["url"] + "/chat/completions"
    model = LocalChatCompletion(
        model="m", base_url=url, num_concurrent=job["batch"], tokenizer_backend=None, tokenized_requests=False
    )
    settings = {"until": [], "max_gen_toks": job["max_new_tokens"], "do_sample": False}
    texts = [model.apply_chat_template([{"role": "user", "content": prompt}]) for prompt in job["prompts"]]
    cached = CachingLM(model, tempfile.mkdtemp(dir=job["scratch"]) + "/cache.db")
    return timed(
        lambda: cached.generate_until(instances("generate_until", [(text, settings) for text in texts]))
    )


def inspect_run(job, model, cache):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.solver import generate

    task = inspect_ai.Task(
        [Sample(prompt, id=n + 1) for n, prompt in enumerate(job["prompts"])], solver=generate(cache=cache)
    )
    tuned = {
        "display": "none",
        "log_realtime": False,
        "log_buffer": 10_000,
        "score": False,
        "log_dir": tempfile.mkdtemp(dir=job["scratch"]),
    }
    limits = {"max_connections": job["batch"], "max_tokens": job["max_new_tokens"]}
    found = timed(lambda: inspect_ai.eval(task, model=model, **tuned, **limits)[0])
    assert found["result"].status == "success", found["result"].error
    return found | {
        "result": [sample.output.completion for sample in sorted(found["result"].samples, key=lambda s: s.id)]
    }


def inspect_local(job):
    from inspect_ai.model import get_model

    return inspect_run(
        job, get_model(f"hf/{job['model']}", device="cpu", dtype="float32", do_sample=False), cache=False
    )


def inspect_api(job):
    from inspect_ai.model import get_model

    return inspect_run(job, get_model("openai-api/local/m", base_url=job["url"], api_key="none"), cache=True)


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps(globals()[job["peer"]](job)))
