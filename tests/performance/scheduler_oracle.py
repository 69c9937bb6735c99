"""Run by official vLLM's Python: the tokens of each step that its scheduler makes for a load."""

import itertools
import json
import sys
import tempfile
import time
from collections import deque
from unittest.mock import patch

import torch
from transformers import LlamaConfig
from vllm.config import CacheConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup, ManagerConfig
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

BLOCK = 16
OWN_TOKENS = itertools.count(10**6)  # above the number of any strand


def build(model, case):
    with patch.object(type(current_platform), "check_and_update_config"):
        config = VllmConfig(
            model_config=model,
            cache_config=CacheConfig(block_size=BLOCK, enable_prefix_caching=case["caching"]),
            scheduler_config=SchedulerConfig(
                max_model_len=model.max_model_len,
                is_encoder_decoder=False,
                max_num_batched_tokens=case["budget"],
                max_num_seqs=case["seats"],
                enable_chunked_prefill=True,
                async_scheduling=case["asynchronous"],
            ),
        )
    blocks = config.cache_config.num_gpu_blocks = case["blocks"] + 1  # one is kept back
    spec = AttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=8, dtype=torch.float16)
    manager = ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
    cache = KVCacheConfig(blocks, [], [KVCacheGroup({"layer": spec}, manager, BLOCK)])
    kind = AsyncScheduler if case["asynchronous"] else Scheduler
    return kind(config, cache, StructuredOutputManager(config), BLOCK)


def serve(scheduler, conversations, clients, depth):
    """As the engine's loop does, with `depth` steps in flight."""
    unsent, in_flight, steps, preemptions = deque(conversations), deque(), [], 0
    later, replies, hits, start_s = {}, {}, {}, time.process_time()

    def send(turns):
        _, prompt, output, text, *_ = turns[0]
        name, tokens = str(own := next(OWN_TOKENS)), []
        for strand, end in [*text, (own, prompt + 1)]:
            tokens += [strand] * (end - len(tokens))
        later[name], replies[name] = turns[1:], tokens[prompt]
        sampling = SamplingParams(max_tokens=output, ignore_eos=True)
        hasher = get_request_block_hasher(BLOCK, sha256)
        scheduler.add_request(Request(name, tokens[:prompt], sampling, None, block_hasher=hasher))

    for _ in range(min(clients, len(unsent))):
        send(unsent.popleft())
    while scheduler.has_unfinished_requests() or in_flight:
        step = scheduler.schedule()
        preemptions += len(step.preempted_req_ids or ())
        for each in step.scheduled_new_reqs:
            hits.setdefault(each.req_id, each.num_computed_tokens)
        if names := list(step.num_scheduled_tokens):
            steps.append(step.total_num_scheduled_tokens)
            sampled = [
                [] if scheduler.requests[n].is_prefill_chunk else [replies[n]] for n in names
            ]
            in_flight.append((step, ModelRunnerOutput(names, sampled)))
        if in_flight and (len(in_flight) >= depth or not names):
            for outputs in scheduler.update_from_output(*in_flight.popleft()).values():
                for each in outputs.outputs:
                    if each.finished and (later[each.request_id] or unsent):
                        send(later[each.request_id] or unsent.popleft())
    found = {"steps": steps, "preemptions": preemptions, "hits": sorted(hits.values())}
    return found | {"cpu_s": time.process_time() - start_s}


init_none_hash(sha256)
answers = []
with tempfile.TemporaryDirectory() as folder:
    LlamaConfig(architectures=["LlamaForCausalLM"], max_position_embeddings=8192).save_pretrained(
        folder
    )
    model = ModelConfig(folder, skip_tokenizer_init=True, dtype="float16")
    for case in json.load(sys.stdin):
        scheduler, depth = build(model, case), 1 + case["asynchronous"]
        answers.append(serve(scheduler, case["conversations"], case["clients"], depth))
print("\n" + json.dumps(answers))
