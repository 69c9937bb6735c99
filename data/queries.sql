-- Verdicts, newest first
SELECT e.created_at, e.model, r.variant, r.verdict, r.mean_kl_nats, r.top1_agreement, r.origin
FROM runs r JOIN experiments e USING (experiment_id)
WHERE r.position > 0 AND r.verdict IS NOT NULL
ORDER BY e.created_at DESC, r.position;

-- Mean KL of each variant, beside its control
SELECT r.variant, r.mean_kl_nats, control.mean_kl_nats AS control_kl_nats,
    e.model, r.origin, r.kl_method, experiment_id
FROM runs r
JOIN experiments e USING (experiment_id)
JOIN (FROM runs WHERE position = 0) control USING (experiment_id)
WHERE r.position > 0 AND r.mean_kl_nats IS NOT NULL
ORDER BY r.mean_kl_nats DESC;

-- Degraded runs, and why
SELECT e.model, r.variant, r.verdict_reason, r.engine_version, r.backend, r.origin, experiment_id
FROM runs r JOIN experiments e USING (experiment_id)
WHERE r.verdict = 'degraded'
ORDER BY r.created_at DESC;

-- The worst tokens
SELECT t.text AS token, t.kl_nats, r.variant, t.flipped, t.baseline_margin_nats,
    t.position, p.text AS prompt, r.origin, experiment_id
FROM (SELECT * FROM tokens ORDER BY kl_nats DESC LIMIT 100) t
JOIN runs r USING (experiment_id, run_id)
JOIN prompts p USING (experiment_id, prompt_index)
ORDER BY t.kl_nats DESC;

-- The most divergent prompts
SELECT p.text AS prompt, t.mean_kl_nats, r.variant, t.flips, r.origin, experiment_id
FROM (
    SELECT experiment_id, run_id, prompt_index, avg(kl_nats) AS mean_kl_nats, count_if(flipped) AS flips
    FROM tokens GROUP BY ALL
) t
JOIN runs r USING (experiment_id, run_id)
JOIN prompts p USING (experiment_id, prompt_index)
WHERE r.position > 0
ORDER BY t.mean_kl_nats DESC LIMIT 100;

-- Flips where the baseline was sure
SELECT t.text AS baseline_token, t.baseline_margin_nats, r.variant, v.text AS variant_token,
    t.prompt_index, t.position, r.origin, t.experiment_id
FROM tokens t
JOIN runs r USING (experiment_id, run_id)
LEFT JOIN vocabulary v ON v.run_id = t.run_id AND v.token_id = t.top_ids[1]
WHERE t.flipped
ORDER BY t.baseline_margin_nats DESC LIMIT 100;

-- KL by context depth
SELECT (2 ** floor(log2(greatest(t.context_tokens, 1))))::INTEGER AS context_from_tokens,
    avg(t.kl_nats) AS mean_kl_nats, r.variant, e.model, r.origin, count(*) AS tokens
FROM tokens t JOIN runs r USING (experiment_id, run_id) JOIN experiments e USING (experiment_id)
WHERE r.position > 0
GROUP BY ALL ORDER BY context_from_tokens, r.variant;

-- KL by language
SELECT coalesce(p.language, 'unknown') AS language, avg(t.kl_nats) AS mean_kl_nats, r.variant,
    e.model, r.origin, count(*) AS tokens
FROM tokens t
JOIN runs r USING (experiment_id, run_id)
JOIN prompts p USING (experiment_id, prompt_index)
JOIN experiments e USING (experiment_id)
WHERE r.position > 0
GROUP BY ALL ORDER BY language, r.variant;

-- Task scores
SELECT p.task, avg(o.correct::INTEGER) AS right_share, r.variant, count(*) AS prompts,
    r.origin, experiment_id
FROM outputs o
JOIN runs r USING (experiment_id, run_id)
JOIN prompts p USING (experiment_id, prompt_index)
WHERE o.correct IS NOT NULL
GROUP BY ALL ORDER BY experiment_id, p.task, r.variant;

-- Answers that went from right to wrong
SELECT r.variant, p.text AS prompt, before.text AS baseline_output, o.text AS output,
    r.origin, experiment_id
FROM outputs o
JOIN runs r USING (experiment_id, run_id)
JOIN prompts p USING (experiment_id, prompt_index)
JOIN (
    SELECT outputs.* FROM outputs JOIN runs USING (experiment_id, run_id) WHERE position = 0
) before USING (experiment_id, prompt_index)
WHERE before.correct AND NOT o.correct;

-- How soon outputs diverge, and how often they collapse
SELECT r.variant, avg((o.first_divergence IS NULL)::INTEGER) AS identical_share,
    median(o.first_divergence) AS median_divergence_tokens, count(o.collapse) AS collapses,
    count(*) AS prompts, r.origin, experiment_id
FROM outputs o JOIN runs r USING (experiment_id, run_id)
WHERE r.position > 0
GROUP BY ALL ORDER BY experiment_id, r.variant;

-- Quality by release and backend
SELECT r.engine_version, avg(r.mean_kl_nats) AS mean_kl_nats, r.variant, r.backend, e.model,
    e.workload, r.origin, r.kl_method, count(*) AS runs
FROM runs r JOIN experiments e USING (experiment_id)
WHERE r.position > 0 AND r.mean_kl_nats IS NOT NULL
GROUP BY ALL ORDER BY e.model, r.variant, r.engine_version;

-- Throughput and latency by concurrency
SELECT s.concurrency, median(s.output_tokens_per_s) AS output_tokens_per_s, r.variant,
    median(s.ttft_p50_ms) AS ttft_p50_ms, median(s.itl_p50_ms) AS itl_p50_ms,
    round(s.input_tokens) AS input_tokens, e.model, e.device, r.origin, experiment_id
FROM speed_points s JOIN runs r USING (experiment_id, run_id) JOIN experiments e USING (experiment_id)
WHERE s.sweep IN ('concurrency', 'imported')
GROUP BY ALL ORDER BY experiment_id, s.concurrency, r.variant;

-- Published speeds, which other people measured
SELECT model || ' on ' || gpu || ' × ' || concurrency AS setup, output_tokens_per_s, variant,
    ttft_ms, tpot_ms, input_tokens, output_tokens, vllm_version, origin, source
FROM published_speeds
WHERE output_tokens_per_s IS NOT NULL;
