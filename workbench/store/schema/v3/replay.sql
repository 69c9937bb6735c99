ALTER TABLE experiments ADD COLUMN tags VARCHAR[]; -- those given at launch; later edits are in labels
ALTER TABLE speed_points ADD COLUMN traffic_json VARCHAR; -- what the requests were like, where mean lengths do not say it: turns, pauses, spread, shared text, or a trace's digest. Their sweep is traffic, and concurrency counts conversations
ALTER TABLE speed_points ADD COLUMN predicted_hit_share DOUBLE; -- in a traffic sweep, predicted for these very requests on this server's pool
ALTER TABLE speed_points ADD COLUMN predicted_output_tokens_per_s DOUBLE; -- likewise; NULL where the card or the model is not known
ALTER TABLE speed_points ADD COLUMN predicted_ttft_p50_ms DOUBLE;
ALTER TABLE speed_points ADD COLUMN predicted_tpot_p50_ms DOUBLE;
