# Accel's public surface. `python -m tests.test_public_surface` adds to it; `json` is kept by hand.
json:
  all: [findings.code, findings.severity, findings.message, findings.evidence, findings.fix]
  run: [text, token_ids, device, kernels]
  plan: [fits, stages.layers, stages.weight_bytes, stages.kv_bytes]
  bench: [prefill_tokens_per_s, decode_tokens_per_s]
  conform: [passed, failed, skipped]
  doctor: [ok, complete, device, launch, model]
  explain: [verdict, lines]
python:
  accel.AccelConfig: (low_bit='sym_int4', *, modules_to_not_convert=None)
  accel.AccelError:
  accel.Accelerator: (device='auto', *, threads=None, strict=False, skip_checks=False, kernel=(),
    disable_plugin=(), on_finding=...)
  accel.Accelerator.bind: (problem, *constants)
  accel.Accelerator.compute_dtype: (wanted)
  accel.Accelerator.context: ()
  accel.Accelerator.kernels:
  accel.AsyncLLM: (model, *, max_queued=1024, on_failure=..., **settings)
  accel.AsyncLLM.__aenter__: ()
  accel.AsyncLLM.chat_prompt: (messages, **options)
  accel.AsyncLLM.check: ()
  accel.AsyncLLM.close: ()
  accel.AsyncLLM.generate: (prompts, params=None, **options)
  accel.AsyncLLM.stats: ()
  accel.AsyncLLM.stream: (prompts, params=None, *, n=1, cache_salt='', **sampling)
  accel.Collectives: (*, place, backend, device, plan, links, hosts, findings)
  accel.Collectives.__enter__: ()
  accel.Collectives.close: ()
  accel.Completion: (text, token_ids, prompt_token_ids, finish_reason, prefill_seconds, decode_seconds,
    logits, logprobs, cached_tokens, drafted_tokens=0, accepted_tokens=0, prompt_logprobs=...,
    reasoning='', tool_calls=...)
  accel.Completion.message:
  accel.Finding:
  accel.InputError:
  accel.LLM: (model, *, on_finding=..., on_progress=None, **settings)
  accel.LLM.__enter__: ()
  accel.LLM.chat: (messages, params=None, *, n=None, **sampling)
  accel.LLM.chat_prompt: (messages, **options)
  accel.LLM.close: ()
  accel.LLM.embed: (prompts, pooling='auto')
  accel.LLM.generate: (prompts, params=None, *, return_logits=False, n=1, prompt_logprobs=None,
    **sampling)
  accel.LLM.stream: (prompt, params=None, **sampling)
  accel.LaunchError:
  accel.LowBitLinear: (weight, bias=None, device='auto', dtype=...)
  accel.LowBitLinear.forward: (x)
  accel.PagedAttention: (heads, kv_heads, head_dim, *, device='auto', dtype=..., cache_dtype=None,
    block_size=32, scale=None, window=None, soft_cap=None)
  accel.PagedAttention.__call__: (query, key, value, key_cache, value_cache, batch)
  accel.PagedAttention.batch: (query_lens, context_lens, block_tables)
  accel.PagedAttention.batch_from_tensors: (query_start_loc, seq_lens, block_table, slot_mapping=None)
  accel.PagedAttention.new_cache: (blocks)
  accel.Place: (*, rank, world_size, local_rank, local_world_size, address='127.0.0.1', port,
    store_is_served=False)
  accel.Place.from_environ: (environ=...)
  accel.Place.spans_hosts:
  accel.QueueFullError: (*findings)
  accel.QueueFullError.exit_status:
  accel.SamplingParams: (max_tokens=512, temperature=None, top_p=None, top_k=None, seed=None,
    stop=(), stop_token_ids=(), ignore_eos=False, presence_penalty=0.0, frequency_penalty=0.0,
    repetition_penalty=None, logit_bias=(), logprobs=None, min_p=None, min_tokens=None, suppress_tokens=None,
    bad_words_ids=None, no_repeat_ngram_size=None, json_schema=None, regex=None, choice=(),
    grammar=None)
  accel.Settings: (model=None, *, revision=None, device='auto', low_bit=None, dtype='auto',
    max_model_len=None, tensor_parallel_size=1, pipeline_parallel_size=1, n_cpu_moe=0, distributed_executor_backend='auto',
    join_timeout=120, stall_timeout=20, show_worker_output=False, max_num_seqs=128, max_num_batched_tokens=None,
    gpu_memory_utilization=0.9, kv_cache_dtype='auto', kv_cache_tokens=None, enable_prefix_caching=True,
    prefix_cache_tokens=None, speculative_config=None, load_format='auto', chat_template=None,
    default_chat_template_kwargs=None, tool_call_parser='auto', reasoning_parser='auto', threads=None,
    strict=False, enforce_eager=None, skip_checks=False, kernel=(), disable_plugin=())
  accel.Settings.world_size:
  accel.ToolCall: (id, name, arguments)
  accel.ToolCall.to_json: ()
  accel.init_collectives: (device='auto', *, place=None, tensor_parallel_size=None, same_on_all_ranks=None,
    timeout=120, skip_checks=False)
  accel.kernels.graphs.record_graph: (calls, device, graph_class, **capture_options)
  accel.kernels.portable.ACTIVATIONS:
  accel.kernels.portable.PORTABLE_LAYOUT:
  accel.kernels.portable.PRIORITY:
  accel.kernels.portable.portable_kernels: (backend)
  accel.kernels.triton.PRIORITY:
  accel.kernels.triton.RULES:
  accel.kernels.triton.Tunings: (*, programs=128, matvec=..., matvec_tokens=1, quick_nibbles=False,
    warps_factor=1, matmul=..., decode=..., prefill=..., scan=...)
  accel.kernels.triton.Tunings.from_data: (data)
  accel.kernels.triton.triton_kernels: (backend, tunings=..., objections=..., against_dot=None)
  accel.list_devices: (disable_plugin=())
  accel.load_low_bit: (model, folder, *, device='auto')
  accel.lowbit.formats.ASYM_INT4:
  accel.lowbit.formats.ASYM_INT4_G128:
  accel.lowbit.formats.DENSE_DTYPES:
  accel.lowbit.formats.FORMATS:
  accel.lowbit.formats.FP8_BLOCK:
  accel.lowbit.formats.FP8_BLOCK_SIZE:
  accel.lowbit.formats.FP8_DTYPES:
  accel.lowbit.formats.FP8_E4M3:
  accel.lowbit.formats.FP8_E5M2:
  accel.lowbit.formats.INT4_OFFSET:
  accel.lowbit.formats.SYM_INT4:
  accel.lowbit.formats.SYM_INT4_G128:
  accel.optimize_model: (model, low_bit='sym_int4', *, device='auto', modules_to_not_convert=None)
  accel.quantize: (matrix, low_bit='sym_int4')
  accel.save_low_bit: (model, folder, *, tokenizer=None, overwrite=False)
  accel.spi.AccelError: (*findings)
  accel.spi.AccelError.exit_status:
  accel.spi.ActivationProblem: (*, dtype, width, function='silu', cap=0.0, slope=1.0, gated=True)
  accel.spi.ActivationProblem.features:
  accel.spi.ActivationProblem.op:
  accel.spi.Adjustments: (*, min_p, repetition_penalty, repeated, biased, bias, masked, allowed)
  accel.spi.AttentionProblem: (*, dtype, heads, kv_heads, head_dim, block_size, cache_dtype,
    latent_dim=0, strided_cache=False, scale, window=None, soft_cap=None, sinks=False)
  accel.spi.AttentionProblem.features:
  accel.spi.AttentionProblem.op:
  accel.spi.AttentionProblem.value_dim:
  accel.spi.Backend: (*, name, discover, priority=0, context=..., free_memory=None, loading=None,
    replay=None, overlap=None, collective_plan=None)
  accel.spi.Batch: (*, positions, slots, query_starts, context_lens, block_tables, host_query_starts,
    host_context_lens)
  accel.spi.BoundOp:
  accel.spi.CacheLayout: (*, name, block_size=32, token_major=False, finite=False)
  accel.spi.Call: (op, args)
  accel.spi.Checks: (*, backend, probes=(), derived=(), variables=(), packages=(), rule_files=(),
    signature_files=(), is_wanted=...)
  accel.spi.CollectivePlan: (*, transport, settings=(), imports=(), load_libraries=None, shared_variables=(),
    per_rank_variables=(), shares_devices=False, findings=())
  accel.spi.ConvolutionProblem: (*, dtype, width, taps, gated=False)
  accel.spi.ConvolutionProblem.features:
  accel.spi.ConvolutionProblem.in_width:
  accel.spi.ConvolutionProblem.op:
  accel.spi.ConvolutionProblem.state_shape:
  accel.spi.DEVICE_STAGES:
  accel.spi.DTYPE_BYTES:
  accel.spi.Derived: (name, compute)
  accel.spi.Device: (*, backend, index=0, name, torch_device, total_memory, free_memory, dtypes=('float32',),
    features=..., max_allocation=None, shares_host_memory=False, is_cpu=None, lazy_memory=None,
    step_tokens=0, identity='', threads=1, beside_torch=False, details=...)
  accel.spi.Device.label:
  accel.spi.Discovery: (devices=(), findings=())
  accel.spi.EVERY_BACKEND:
  accel.spi.EmbeddingProblem: (*, dtype, format, vocab_size, width, scale=1.0)
  accel.spi.EmbeddingProblem.features:
  accel.spi.EmbeddingProblem.op:
  accel.spi.Encoding: (*, bits, levels=(), offset=0, group=32, scale_type='float16', has_minimums=False,
    has_zeros=False, super_group=0, has_row_scales=False)
  accel.spi.Encoding.high_bits:
  accel.spi.Encoding.low_bits:
  accel.spi.Encoding.part_bits:
  accel.spi.Event: (*args, **kwargs)
  accel.spi.Event.query: ()
  accel.spi.Event.synchronize: ()
  accel.spi.ExpertsProblem: (*, dtype, format, experts, top_k, width, inner, function='silu',
    cap=0.0, slope=1.0, gated=True, bias=False, down_format=None, up_format=None)
  accel.spi.ExpertsProblem.activation:
  accel.spi.ExpertsProblem.features:
  accel.spi.ExpertsProblem.formats:
  accel.spi.ExpertsProblem.gate_up_rows:
  accel.spi.ExpertsProblem.op:
  accel.spi.ExpertsProblem.shapes:
  accel.spi.ExpertsProblem.with_biases: (constants)
  accel.spi.FP8_CACHE:
  accel.spi.Facts:
  accel.spi.Finding: (code, severity, message, evidence=..., fix='')
  accel.spi.Finding.error: (code, message, fix='', **evidence)
  accel.spi.Finding.from_json: (data)
  accel.spi.Finding.info: (code, message, fix='', **evidence)
  accel.spi.Finding.to_json: ()
  accel.spi.Finding.warning: (code, message, fix='', **evidence)
  accel.spi.Format: (*, name, block_size, block_bytes, quantize, dequantize, row_bytes=0, tables=...,
    encoding=None)
  accel.spi.Format.bytes_for: (rows, columns)
  accel.spi.Format.take_rows: (parts, rows)
  accel.spi.Fusion: (calls, run, key)
  accel.spi.GateProblem: (*, dtype, width, gates=0, function='sigmoid', scaled=False, adds=False)
  accel.spi.GateProblem.features:
  accel.spi.GateProblem.op:
  accel.spi.GatherProblem: (*, dtype, in_features, out_features)
  accel.spi.GatherProblem.features:
  accel.spi.GatherProblem.op:
  accel.spi.IndexerProblem: (*, dtype, heads, head_dim, block_size, cache_dtype, top_k)
  accel.spi.IndexerProblem.features:
  accel.spi.IndexerProblem.op:
  accel.spi.InputError: (*findings)
  accel.spi.InputError.exit_status:
  accel.spi.Kernel: (*, name, op, backend, bind, objections=..., features=..., priority=0, capturable=False,
    layout=None, cache=None, pads_prompts=False, self_tests=None, checked_at_size=False, compile_ahead=None)
  accel.spi.L2_NORM_EPS:
  accel.spi.LaunchError: (*findings)
  accel.spi.LaunchError.exit_status:
  accel.spi.LinearProblem: (*, dtype, format, in_features, out_features, bias=False, groups=1,
    may_round_x=False)
  accel.spi.LinearProblem.features:
  accel.spi.LinearProblem.op:
  accel.spi.MOST_DRAFTS:
  accel.spi.NO_SLOT:
  accel.spi.NormProblem: (*, dtype, width, eps, centered=False, groups=1)
  accel.spi.NormProblem.features:
  accel.spi.NormProblem.op:
  accel.spi.Overlap: (*, pinned, record_event)
  accel.spi.PagedProblem: (*, dtype, heads, kv_heads, head_dim, block_size, cache_dtype, latent_dim=0,
    strided_cache=False)
  accel.spi.PagedProblem.features:
  accel.spi.Probe: (*, name, target, needs=(), when=..., isolated=True, standalone=False, timeout_s=10.0,
    doctor_only=False, advice='')
  accel.spi.ProbeFailed: (probe, reason, advice='')
  accel.spi.ProbeFailed.finding: ()
  accel.spi.Problem: (*, dtype)
  accel.spi.Problem.features:
  accel.spi.Rank: (*, rank, world_size, local_rank, local_world_size, environ=...)
  accel.spi.Rank.spans_hosts:
  accel.spi.Reason:
  accel.spi.Replay: (*, record, any_step=False, objection=..., prompt_tokens=..., several_devices=True)
  accel.spi.RotaryProblem: (*, dtype, heads, kv_heads, head_dim, block_size, cache_dtype, latent_dim=0,
    strided_cache=False, unrotated=0, rotates=True, writes=True)
  accel.spi.RotaryProblem.features:
  accel.spi.RotaryProblem.op:
  accel.spi.RotaryProblem.rotary_dim:
  accel.spi.RouteProblem: (*, dtype, experts, top_k, normalize, scale=1.0, sigmoid=False, groups=1,
    top_groups=1, scaled=False)
  accel.spi.RouteProblem.features:
  accel.spi.RouteProblem.op:
  accel.spi.SampleProblem: (*, dtype, vocab_size, adjusts=False)
  accel.spi.SampleProblem.features:
  accel.spi.SampleProblem.op:
  accel.spi.Sampling: (*, temperature, top_p, top_k, uniform, all_greedy, any_truncated)
  accel.spi.ScanProblem: (*, dtype, heads, key_heads, key_dim, value_dim, delta_rule=False)
  accel.spi.ScanProblem.features:
  accel.spi.ScanProblem.op:
  accel.spi.ScanProblem.state_shape:
  accel.spi.Setting: (name, value, reason)
  accel.spi.Severity:
  accel.spi.Severity.ERROR:
  accel.spi.Severity.INFO:
  accel.spi.Severity.SKIPPED:
  accel.spi.Severity.WARNING:
  accel.spi.SparseAttentionProblem: (*, dtype, heads, head_dim, block_size, cache_dtype, top_k,
    latent_dim, scale)
  accel.spi.SparseAttentionProblem.features:
  accel.spi.SparseAttentionProblem.op:
  accel.spi.SparseProblem: (*, dtype, heads, head_dim, block_size, cache_dtype, top_k)
  accel.spi.SparseProblem.features:
  accel.spi.Stage:
  accel.spi.Stage.COLLECTIVE:
  accel.spi.Stage.DRIVER:
  accel.spi.Stage.HARDWARE:
  accel.spi.Stage.RUNTIME:
  accel.spi.Stage.SETTINGS:
  accel.spi.Stage.TOOLCHAIN:
  accel.spi.Weight: (format, rows, columns, parts)
  accel.spi.Weight.dequantize: ()
  accel.spi.Weight.packed: (layout, repack)
  accel.spi.Weight.parts_on: (torch_device)
  accel.spi.Weight.shape:
  accel.spi.Weight.take_rows: (rows)
  accel.spi.choices_text: (given, known)
  accel.spi.exception_text: (error)
  accel.spi.hookimpl:
  accel.spi.lazy: (target)
  accel.spi.rule_findings: (facts, backend, stages, rank=None)
  accel.spi.run_calls: (calls)
  accel.spi.size_text: (size)
  accel.spi.version_tuple: (version)
  accel.toolkit.OVERLAP:
  accel.toolkit.binding.DeferredWeight: (format, rows, columns, parts)
  accel.toolkit.binding.DeferredWeight.dequantize: ()
  accel.toolkit.binding.DeferredWeight.dtype:
  accel.toolkit.binding.DeferredWeight.packed: (layout, repack)
  accel.toolkit.binding.DeferredWeight.parts_on: (torch_device)
  accel.toolkit.binding.DeferredWeight.shape:
  accel.toolkit.binding.DeferredWeight.take_rows: (rows)
  accel.toolkit.binding.bind_activation: (problem, device)
  accel.toolkit.binding.piecewise: (bind)
  accel.toolkit.binding.place_bias: (problem, device, bias)
  accel.toolkit.binding.prompt_runs: (batch)
  accel.toolkit.binding.scratch_bytes: (device)
  accel.toolkit.binding.spans: (length, step)
  accel.toolkit.binding.stacked: (weights)
  accel.toolkit.binding.sub_batch: (batch, sequences)
  accel.toolkit.binding.write_slots: (cache, slots, rows)
  accel.toolkit.device_context: (device)
  accel.toolkit.free_memory: (device)
  accel.validate: (model=None, **settings)
  hook accel_backends: ()
  hook accel_checks: ()
  hook accel_formats: ()
  hook accel_kernels: ()
flags:
  accel: [--version]
  accel devices: [--disable-plugin, --json]
  accel run: [MODEL, PROMPT, --bad-words-ids, --chat-template, --choice, --config, --default-chat-template-kwargs,
    --device, --disable-plugin, --distributed-executor-backend, --dtype, --enable-prefix-caching,
    --enforce-eager, --frequency-penalty, --gpu-memory-utilization, --grammar, --ignore-eos,
    --join-timeout, --json, --json-schema, --kernel, --kv-cache-dtype, --kv-cache-tokens, --load-format,
    --load-in-low-bit, --logit-bias, --logprobs, --low-bit, --max-model-len, --max-num-batched-tokens,
    --max-num-seqs, --max-tokens, --min-p, --min-tokens, --model, --n-cpu-moe, --no-enable-prefix-caching,
    --no-enforce-eager, --no-ignore-eos, --no-raw, --no-repeat-ngram-size, --no-show-worker-output,
    --no-skip-checks, --no-strict, --pipeline-parallel-size, --prefix-cache-tokens, --presence-penalty,
    --raw, --reasoning-parser, --regex, --repetition-penalty, --revision, --seed, --show-worker-output,
    --skip-checks, --speculative-config, --stall-timeout, --stop, --stop-token-ids, --strict,
    --suppress-tokens, --system, --temperature, --tensor-parallel-size, --threads, --top-k,
    --top-p, -pp, -tp]
  accel serve: [MODEL, --access-log, --allowed-origins, --api-key, --chat-template, --config,
    --default-chat-template-kwargs, --device, --disable-plugin, --distributed-executor-backend,
    --drain-timeout, --dtype, --enable-prefix-caching, --enforce-eager, --gpu-memory-utilization,
    --host, --join-timeout, --json, --kernel, --kv-cache-dtype, --kv-cache-tokens, --load-format,
    --load-in-low-bit, --low-bit, --max-body-bytes, --max-model-len, --max-n, --max-num-batched-tokens,
    --max-num-seqs, --max-queued, --max-reply-tokens, --model, --n-cpu-moe, --no-access-log,
    --no-enable-prefix-caching, --no-enforce-eager, --no-show-worker-output, --no-skip-checks,
    --no-strict, --no-trust-remote-code, --pipeline-parallel-size, --pooling, --port, --prefix-cache-tokens,
    --reasoning-parser, --revision, --served-model-name, --show-worker-output, --skip-checks,
    --speculative-config, --ssl-certfile, --ssl-keyfile, --stall-timeout, --strict, --tensor-parallel-size,
    --threads, --tool-call-parser, --trust-remote-code, -pp, -tp]
  accel bench: [MODEL, --batch-size, --config, --device, --disable-plugin, --distributed-executor-backend,
    --dtype, --enable-prefix-caching, --enforce-eager, --gpu-memory-utilization, --join-timeout,
    --json, --kernel, --kv-cache-dtype, --kv-cache-tokens, --load-format, --load-in-low-bit,
    --low-bit, --max-model-len, --max-num-batched-tokens, --max-num-seqs, --model, --n-cpu-moe,
    --no-enable-prefix-caching, --no-enforce-eager, --no-show-worker-output, --no-skip-checks,
    --no-strict, --output-tokens, --pipeline-parallel-size, --prefix-cache-tokens, --prompt-tokens,
    --revision, --runs, --show-worker-output, --skip-checks, --speculative-config, --stall-timeout,
    --strict, --tensor-parallel-size, --threads, -pp, -tp]
  accel plan: [MODEL, --config, --device, --devices, --disable-plugin, --distributed-executor-backend,
    --dtype, --enable-prefix-caching, --enforce-eager, --gpu-memory-utilization, --host-memory,
    --join-timeout, --json, --kernel, --kv-cache-dtype, --kv-cache-tokens, --load-format, --load-in-low-bit,
    --low-bit, --max-model-len, --max-num-batched-tokens, --max-num-seqs, --model, --n-cpu-moe,
    --no-enable-prefix-caching, --no-enforce-eager, --no-show-worker-output, --no-skip-checks,
    --no-strict, --pipeline-parallel-size, --prefix-cache-tokens, --revision, --show-worker-output,
    --skip-checks, --speculative-config, --stall-timeout, --strict, --tensor-parallel-size,
    --threads, -pp, -tp]
  accel doctor: [MODEL, --access-log, --allowed-origins, --api-key, --bad-words-ids, --chat-template,
    --choice, --config, --default-chat-template-kwargs, --device, --disable-plugin, --distributed-executor-backend,
    --drain-timeout, --dtype, --enable-prefix-caching, --enforce-eager, --engine, --frequency-penalty,
    --gpu-memory-utilization, --grammar, --host, --ignore-eos, --join-timeout, --json, --json-schema,
    --kernel, --kv-cache-dtype, --kv-cache-tokens, --load-format, --load-in-low-bit, --logit-bias,
    --logprobs, --low-bit, --max-body-bytes, --max-model-len, --max-n, --max-num-batched-tokens,
    --max-num-seqs, --max-queued, --max-reply-tokens, --max-tokens, --min-p, --min-tokens, --model,
    --n-cpu-moe, --no-access-log, --no-enable-prefix-caching, --no-enforce-eager, --no-ignore-eos,
    --no-raw, --no-rehearse, --no-repeat-ngram-size, --no-show-worker-output, --no-skip-checks,
    --no-strict, --no-trust-remote-code, --nodes, --pipeline-parallel-size, --pooling, --port,
    --prefix-cache-tokens, --presence-penalty, --probe-timeout, --raw, --reasoning-parser, --regex,
    --rehearse, --repetition-penalty, --revision, --save-snapshot, --script, --seed, --served-model-name,
    --show-worker-output, --skip-checks, --snapshot, --speculative-config, --ssl-certfile, --ssl-keyfile,
    --stall-timeout, --stop, --stop-token-ids, --strict, --suppress-tokens, --system, --temperature,
    --tensor-parallel-size, --threads, --tool-call-parser, --top-k, --top-p, --trust-remote-code,
    --trust-script, -pp, -tp]
  accel explain: [LOG, --disable-plugin, --here, --json, --snapshot]
  accel convert: [MODEL, OUT, --calibration, --calibration-tokens, --config, --device, --disable-plugin,
    --distributed-executor-backend, --dtype, --enable-prefix-caching, --enforce-eager, --gpu-memory-utilization,
    --join-timeout, --json, --kernel, --kv-cache-dtype, --kv-cache-tokens, --load-format, --load-in-low-bit,
    --low-bit, --max-model-len, --max-num-batched-tokens, --max-num-seqs, --max-size, --model,
    --n-cpu-moe, --no-enable-prefix-caching, --no-enforce-eager, --no-overwrite, --no-show-worker-output,
    --no-skip-checks, --no-strict, --overwrite, --pipeline-parallel-size, --prefix-cache-tokens,
    --revision, --show-worker-output, --skip-checks, --stall-timeout, --strict, --tensor-parallel-size,
    --threads, -pp, -tp]
  accel verify: [MODEL, --config, --device, --disable-plugin, --distributed-executor-backend,
    --dtype, --enable-prefix-caching, --enforce-eager, --gpu-memory-utilization, --join-timeout,
    --json, --kernel, --kv-cache-dtype, --kv-cache-tokens, --load-format, --load-in-low-bit,
    --low-bit, --max-model-len, --max-num-batched-tokens, --max-num-seqs, --model, --no-enable-prefix-caching,
    --no-enforce-eager, --no-show-worker-output, --no-skip-checks, --no-strict, --pipeline-parallel-size,
    --prefix-cache-tokens, --reference, --revision, --show-worker-output, --skip-checks, --stall-timeout,
    --strict, --tensor-parallel-size, --text, --threads, --tokens, -pp, -tp]
  accel conform: [--device, --disable-plugin, --json, --kernel, --only, --save-inputs, --skip-checks,
    --threads, --timeout, --traceback]
codes:
  accel-refused:
  activations-do-not-fit:
  adapter-for-another-model:
  arc-4gb-allocation-limit:
  architecture-unknown:
  argument-invalid:
  attention-backend-unsuitable:
  attention-kernel-missing:
  attention-kernel-unavailable:
  autotuning-not-saved:
  backend-autoload-failed:
  bf16-unsupported:
  bitsandbytes-without-gpu:
  build-isolated:
  bus-error:
  c-compiler-broken:
  c-compiler-missing:
  cache-unwritable:
  calibration-failed:
  cause-unknown:
  ccl-allreduce-hangs:
  ccl-device-node-missing:
  ccl-dri-by-path-missing:
  ccl-failed:
  ccl-host-only-plugin:
  ccl-iface-unusable:
  ccl-ipc-failed:
  ccl-launcher-mismatch:
  ccl-pidfd-unavailable:
  ccl-rehearsal-failed:
  ccl-rehearsal-passed:
  ccl-shm-across-hosts:
  ccl-shm-not-enabled:
  ccl-sycl-kernels-fault:
  ccl-topology-unavailable:
  ccl-transport-failed:
  ccl-worker-affinity:
  certificate-untrusted:
  chat-template-failed:
  chat-template-missing:
  chat-template-refused:
  check-skipped:
  checkpoint-format-unsupported:
  checkpoint-layout-unknown:
  checkpoint-version-unsupported:
  collective-backend-missing:
  collective-init-failed:
  collective-timeout:
  collective-wrong-result:
  collectives-started:
  compat-lib-shadows-driver-803:
  compile-failed:
  config-invalid:
  conformance-failed:
  container-daemon-unreachable:
  container-hook-failed:
  container-not-inspected:
  container-runtime-broken:
  container-toolkit-old:
  container-without-gpu:
  context-failed:
  context-shortened:
  context-too-long:
  could-not-start:
  cpu-half-unsupported:
  cpu-instruction-missing:
  crashed:
  cuda-call-failed:
  cuda-error-803:
  cuda-error-804:
  cuda-feature-unsupported:
  cuda-init-failed:
  cuda-launch-blocking:
  cuda-library-mismatch:
  cuda-toolkit-missing:
  cuda-visible-devices-hides-gpu:
  cuda-visible-devices-truncated:
  cuda-visible-devices-uuid:
  device-absent:
  device-chosen:
  device-index-out-of-range:
  device-lost:
  device-node-missing:
  device-not-checked:
  device-out-of-memory:
  device-unknown:
  devices-left-over:
  discovery-failed:
  disk-full:
  draft-vocabulary-differs:
  driver-insufficient:
  driver-library-mismatch:
  driver-missing:
  driver-not-found:
  driver-older-than-torch:
  driver-state-broken:
  driver-too-old:
  dtype-unsupported:
  dtypes-differ:
  duplicate-gpu-ranks:
  end-token-unknown:
  engine-bug:
  engine-closed:
  env-has-no-effect:
  env-name-unknown:
  env-value-invalid:
  env-value-replaced:
  error-unrecognised:
  exception-located:
  experts-on-host:
  extension-abi-mismatch:
  extension-build-failed:
  extension-cache-unwritable:
  extension-op-missing:
  fabric-manager-802:
  failure-suspected:
  feature-unsupported:
  file-not-found:
  file-unreadable:
  filesystem-denied:
  flag-unknown:
  flags-passed-over:
  float16-overflows:
  fork-after-device-init:
  format-unknown:
  forward-compat-804:
  fp64-unsupported:
  fp8-means-e4m3:
  fp8-unsupported:
  generation-config-not-followed:
  gloo-connect-failed:
  gloo-wrong-interface:
  gpu-arch-needs-ptx:
  gpu-arch-too-new-for-wheel:
  gpu-arch-too-old-for-kernel:
  gpu-arch-too-old-for-wheel:
  gpu-arch-unchecked:
  gpu-hardware-fault:
  gpu-job-timed-out:
  gpu-lost:
  gpu-memory-in-use:
  gpu-not-found:
  gpu-permission-denied:
  gpu-required:
  gpu-reset:
  gpu-unused:
  grammar-invalid:
  graph-capture-failed:
  heads-not-divisible-by-tp:
  hip-atomics-missing:
  hip-call-failed:
  hip-code-refused:
  hip-gpu-not-found:
  hip-ipc-failed:
  hip-ipc-legacy-mode:
  hip-peer-access-broken:
  hip-stack-fault:
  hip-target-not-built:
  host-backend-missing:
  host-invalid:
  host-memory-exhausted:
  host-memory-too-small:
  host-name-unresolved:
  hub-cache-unwritable:
  hub-model-changed:
  hub-unreachable:
  igpu-dgpu-mix:
  igpu-passed-over:
  image-tokens-differ:
  image-unavailable:
  import-failed:
  import-path-wrong:
  index-out-of-range:
  install-incomplete:
  instruction-set-unknown:
  invariant-broken:
  ipex-import-failed:
  ipex-torch-mismatch:
  kernel-argument-invalid:
  kernel-bug:
  kernel-drift:
  kernel-fault:
  kernel-image-refused:
  kernel-lacks-this-gpu:
  kernel-needs-device-feature:
  kernel-needs-more-shared-memory:
  kernel-self-test-failed:
  kernel-unavailable:
  kernel-unknown:
  kernel-untested:
  kfd-access-denied:
  kfd-missing:
  killed-from-outside:
  kv-cache-bfloat16:
  kv-cache-too-small:
  level-zero-missing:
  level-zero-no-device:
  level-zero-too-old:
  libcuda-stub-loaded:
  library-missing:
  library-not-mappable:
  library-version-mismatch:
  load-timed-out:
  locale-not-utf8:
  log-damaged:
  log-empty:
  log-unreadable:
  logits-not-finite:
  main-guard-missing:
  mapped-file-changed:
  math-library-failed:
  max-size-too-small:
  memlock-too-low:
  memory-fault:
  mig-without-instance:
  mmap-unsupported:
  model-access-denied:
  model-ambiguous:
  model-config-invalid:
  model-file-damaged:
  model-format-wrong:
  model-has-no-experts:
  model-import-failed:
  model-load-failed:
  model-not-checked:
  model-not-found:
  model-option-unsupported:
  module-not-converted:
  module-shadowed:
  mps-unreachable:
  multiple-platforms-detected:
  name-missing:
  native-kernels-missing:
  nccl-connect-failed:
  nccl-cuda-error:
  nccl-gid-index-set:
  nccl-ifname-matches-nothing:
  nccl-infiniband-misconfigured:
  nccl-internal-error:
  nccl-invalid-usage:
  nccl-network-plugin-missing:
  nccl-nvls-unavailable:
  nccl-system-error:
  nccl-transport-disabled:
  nccl-version-mismatch:
  nccl-wrong-interface:
  ninja-missing:
  no-device-detected:
  no-distribution:
  no-failure-found:
  no-kernel-image:
  numa-call-denied:
  nvcc-gcc-mismatch:
  nvcc-too-new-for-gpu:
  nvcc-too-old-for-gpu:
  nvcc-torch-mismatch:
  nvml-query-failed:
  nvml-unavailable:
  ofi-provider-unavailable:
  oneapi-device-selector-hides-gpu:
  oneapi-device-selector-invalid:
  oneapi-setvars-shadows-pip-runtime:
  oneapi-version-mismatch:
  open-file-limit:
  opencl-driver-hidden:
  openmp-loaded-twice:
  operator-not-registered:
  out-of-memory:
  output-exists:
  output-format-unsupported:
  output-is-input:
  output-unwritable:
  p2p-unsupported:
  package-index-wrong:
  package-interface-changed:
  package-missing:
  package-version-conflict:
  path-missing:
  peer-lost:
  peer-unreachable:
  pinned-memory-unavailable:
  pipeline-stage-imbalance:
  platform-unsupported:
  plugin-load-failed:
  plugin-unknown:
  port-forbidden:
  port-in-use:
  prediction-head-missing:
  process-killed:
  program-missing:
  program-not-started:
  prompt-invalid:
  prompt-too-long:
  proxy-in-the-way:
  ptx-build-failed:
  python-differs:
  python-fault:
  python-headers-missing:
  python-version-unsuitable:
  quantization-unsupported:
  queue-full:
  rank-failed-elsewhere:
  rank-missing:
  rank-variables-invalid:
  ranks-disagree:
  ray-node-address-mismatch:
  ray-placement-waits:
  ray-unavailable:
  ray-unreachable:
  reference-fallback:
  reference-mismatch:
  reference-quantized:
  remote-code-not-run:
  remote-code-required:
  render-group-missing:
  rendezvous-unreachable:
  replay-unavailable:
  resizable-bar-off:
  rule-failed:
  runner-died:
  script-empty:
  script-not-followed:
  script-paths-not-tried:
  script-unreadable:
  script-variable-not-exported:
  script-windows-text:
  server-not-listening:
  server-unprotected:
  setting-invalid:
  setting-not-checked:
  shapes-differ:
  shm-too-small:
  signatures-invalid:
  snapshot-invalid:
  snapshot-unwritable:
  step-failed:
  step-invalid:
  submodule-missing:
  sycl-cache-persistent:
  symbol-missing:
  system-library-too-old:
  tensors-on-two-devices:
  text-too-short:
  text-unreadable:
  thread-limit-reached:
  threads-unavailable:
  tokenizer-missing:
  too-few-devices:
  too-many-stages:
  torch-build-lacks-accelerator:
  torch-built-for-rocm:
  torch-cuda-init-failed:
  torch-import-failed:
  torch-missing:
  torch-xpu-unavailable:
  traceback-cut-short:
  transformers-fallback:
  transformers-forward-differs:
  triton-cache-unwritable:
  triton-helper-build-failed:
  triton-libcuda-not-found:
  triton-missing:
  triton-needs-newer-driver:
  triton-xpu-overwritten:
  unexpected-error:
  usage:
  used-after-fork:
  user-unknown:
  uva-unavailable:
  validation-failed:
  values-not-finite:
  vgpu-feature-missing:
  vllm-xpu-kernels-unused:
  vulkan-call-failed:
  vulkan-driver-fault:
  vulkan-driver-missing:
  warm-up-failed:
  weight-expanded:
  weight-not-trainable:
  weights-do-not-fit:
  weights-mismatch:
  weights-mismatch-config:
  weights-missing:
  weights-not-divisible-by-tp:
  weights-not-finite:
  weights-out-of-range:
  weights-requantized:
  wheel-build-failed:
  width-unsuited-to-format:
  worker-failed:
  worker-stalled:
  worker-vanished:
  world-size-mismatch:
  wrong-machine-type:
  wsl-pinned-memory-off:
  xpu-call-failed:
  xpu-device-lost:
  xpu-driver-fault:
  xpu-free-memory-query-unsupported:
  xpu-graphs-on-several-cards:
  xpu-kernel-build-failed:
  xpu-kernel-driver-missing:
  xpu-not-found:
  xpu-operation-unsupported:
  xpu-peer-transfer-fails:
  ze-affinity-mask-hides-gpu:
