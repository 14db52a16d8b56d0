BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0005');
CREATE TABLE attempts (
	run INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	first_step INTEGER NOT NULL, 
	last_event INTEGER NOT NULL, 
	event_offset INTEGER NOT NULL, 
	PRIMARY KEY (run, number), 
	FOREIGN KEY(run) REFERENCES runs (number) ON DELETE CASCADE
);
INSERT INTO "attempts" VALUES(1,1,0,9,7133);
INSERT INTO "attempts" VALUES(1,2,256,0,0);
CREATE TABLE checkpoints (
	run INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	step INTEGER NOT NULL, 
	path TEXT NOT NULL, 
	PRIMARY KEY (run, name), 
	FOREIGN KEY(run) REFERENCES runs (number) ON DELETE CASCADE
);
CREATE TABLE episode_details (
	episode INTEGER NOT NULL, 
	transcript TEXT NOT NULL, 
	cut_off BOOLEAN NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (episode), 
	FOREIGN KEY(episode) REFERENCES episodes (id) ON DELETE CASCADE
);
INSERT INTO "episode_details" VALUES(1,'6ef7bad31fc0 1c6455785055 ea9f25f2dc78',0,'what''s left in my savings?
{"tool": "check_balance"}');
INSERT INTO "episode_details" VALUES(2,'3f1171825948 8df97c7ca225 55214f663093',0,'i think i left my card in a taxi.
{"tool": "freeze_card"}');
INSERT INTO "episode_details" VALUES(3,'6ef7bad31fc0 1c6455785055 ea9f25f2dc78',0,'what''s left in my savings?
{"tool": "check_balance"}');
INSERT INTO "episode_details" VALUES(4,'3f1171825948 e5b6ddf5fcbe 27fa874f2a7b',0,'i think i left my card in a taxi.
{"tool": "dispute_charge"}');
CREATE TABLE "episodes" (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	split TEXT NOT NULL, 
	policy TEXT NOT NULL, 
	step INTEGER NOT NULL, 
	"group" INTEGER, 
	scenario TEXT NOT NULL, 
	scenario_key TEXT NOT NULL, 
	seed INTEGER NOT NULL, 
	outcome TEXT NOT NULL, 
	reward DOUBLE, 
	rewards JSON NOT NULL, 
	advantage DOUBLE, 
	success BOOLEAN, 
	question TEXT NOT NULL, 
	reply TEXT NOT NULL, 
	columns JSON DEFAULT '{}' NOT NULL, 
	episode JSON NOT NULL, 
	FOREIGN KEY(run) REFERENCES runs (number) ON DELETE CASCADE
);
INSERT INTO "episodes" VALUES(1,1,1,'held_out','expert',0,NULL,'balance','2171e5ebce280180',0,'scored',1.25,'{"format": 0.25, "environment": 1.0}',NULL,1,'What''s left in my savings?','{"tool": "check_balance"}','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 0, "reset_arguments": {"intent": "balance", "split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "What''s left in my savings?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "What''s left in my savings?"}], "reply": {"text": "{\"tool\": \"check_balance\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"check_balance\"}"}, "invalid_reason": null, "observation": {"caller": "Thank you, that is what I needed.", "status": "resolved", "tool_result": "The balance was read to the caller."}, "reward": 1.0, "latency_seconds": 0.000469577999865578, "player": null, "discounted_reward": null, "advantage": null}], "stop_reason": "done", "error": null, "rewards": {"format": 0.25, "environment": 1.0}, "success": true, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(2,1,1,'held_out','expert',0,NULL,'lost_card','d9ab8edea6b94a43',0,'scored',1.25,'{"format": 0.25, "environment": 1.0}',NULL,1,'I think I left my card in a taxi.','{"tool": "freeze_card"}','{"turns": 1.0}','{"scenario": {"name": "lost_card", "seed": 0, "reset_arguments": {"intent": "lost_card", "split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "I think I left my card in a taxi.", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "I think I left my card in a taxi."}], "reply": {"text": "{\"tool\": \"freeze_card\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"freeze_card\"}"}, "invalid_reason": null, "observation": {"caller": "Thank you, that is what I needed.", "status": "resolved", "tool_result": "The card is frozen and a new one is on its way."}, "reward": 1.0, "latency_seconds": 0.0006133520000730641, "player": null, "discounted_reward": null, "advantage": null}], "stop_reason": "done", "error": null, "rewards": {"format": 0.25, "environment": 1.0}, "success": true, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(3,1,1,'held_out','random',0,NULL,'balance','2171e5ebce280180',0,'scored',1.25,'{"format": 0.25, "environment": 1.0}',NULL,1,'What''s left in my savings?','{"tool": "check_balance"}','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 0, "reset_arguments": {"intent": "balance", "split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "What''s left in my savings?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "What''s left in my savings?"}], "reply": {"text": "{\"tool\": \"check_balance\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"check_balance\"}"}, "invalid_reason": null, "observation": {"caller": "Thank you, that is what I needed.", "status": "resolved", "tool_result": "The balance was read to the caller."}, "reward": 1.0, "latency_seconds": 0.0003018489996975404, "player": null, "discounted_reward": null, "advantage": null}], "stop_reason": "done", "error": null, "rewards": {"format": 0.25, "environment": 1.0}, "success": true, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(4,1,1,'held_out','random',0,NULL,'lost_card','d9ab8edea6b94a43',0,'scored',0.25,'{"format": 0.25, "environment": 0.0}',NULL,0,'I think I left my card in a taxi.','{"tool": "dispute_charge"}','{"turns": 1.0}','{"scenario": {"name": "lost_card", "seed": 0, "reset_arguments": {"intent": "lost_card", "split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "I think I left my card in a taxi.", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "I think I left my card in a taxi."}], "reply": {"text": "{\"tool\": \"dispute_charge\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"dispute_charge\"}"}, "invalid_reason": null, "observation": {"caller": "That is not what I called about.", "status": "unresolved", "tool_result": "A dispute was opened for the charge."}, "reward": 0.0, "latency_seconds": 0.0006568769999830693, "player": null, "discounted_reward": null, "advantage": null}], "stop_reason": "done", "error": null, "rewards": {"format": 0.25, "environment": 0.0}, "success": false, "columns": {"turns": 1.0}}');
CREATE TABLE forks (
	episode INTEGER NOT NULL, 
	parent INTEGER NOT NULL, 
	turn INTEGER NOT NULL, 
	PRIMARY KEY (episode), 
	FOREIGN KEY(episode) REFERENCES episodes (id) ON DELETE CASCADE, 
	FOREIGN KEY(parent) REFERENCES episodes (id) ON DELETE CASCADE
);
CREATE TABLE metric_blocks (
	run INTEGER NOT NULL, 
	metric INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	block INTEGER NOT NULL, 
	last_write INTEGER NOT NULL, 
	points BLOB NOT NULL, 
	PRIMARY KEY (run, metric, attempt, block), 
	FOREIGN KEY(run) REFERENCES runs (number) ON DELETE CASCADE, 
	FOREIGN KEY(metric) REFERENCES metric_names (id)
);
INSERT INTO "metric_blocks" VALUES(1,1,1,0,0,X'0100000000000000000000D03F0200000000000000000000E03FFF00000000000000000000E83F');
INSERT INTO "metric_blocks" VALUES(1,1,1,1,0,X'0000000000000000000000F03F2C00000000000000000000F0BF');
INSERT INTO "metric_blocks" VALUES(1,1,2,1,0,X'00000000000000000000000040');
INSERT INTO "metric_blocks" VALUES(1,2,1,0,0,X'0100000000000000000000F87F0200000000000000000000F07F0300000000000000000000F0FF');
CREATE TABLE metric_names (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "metric_names" VALUES(1,'reward');
INSERT INTO "metric_names" VALUES(2,'kl');
CREATE TABLE outages (
	run INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	outage JSON NOT NULL, 
	PRIMARY KEY (run, attempt, number), 
	FOREIGN KEY(run) REFERENCES runs (number) ON DELETE CASCADE
);
CREATE TABLE preflights (
	run INTEGER NOT NULL, 
	report JSON NOT NULL, 
	PRIMARY KEY (run), 
	FOREIGN KEY(run) REFERENCES runs (number) ON DELETE CASCADE
);
CREATE TABLE runs (
	number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	status TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	spec JSON NOT NULL, 
	sources JSON NOT NULL, 
	provenance JSON NOT NULL, 
	progress JSON, 
	error TEXT, 
	created_at DOUBLE NOT NULL, 
	started_at DOUBLE, 
	stop_requested_at DOUBLE, 
	finished_at DOUBLE, metric_writes INTEGER DEFAULT '0' NOT NULL, summary JSON, 
	UNIQUE (id)
);
INSERT INTO "runs" VALUES(1,'zdq3s5tw','released','succeeded',2,'{"kind": "eval", "task": "bank", "preset": "cpu", "name": "released", "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "tuning": "lora", "seed": 0, "steps": 40, "epochs": null, "endpoint": null, "endpoint_sessions": 1, "endpoint_token_variable": null, "endpoint_timeout_seconds": 60.0, "endpoint_retries": 4, "endpoint_outage_seconds": null, "endpoint_replay": true, "endpoint_check_seconds": 22.0, "definition": null, "dataset": {"source": null, "config": null, "split": "train", "held_out": null, "held_out_share": 0.1, "max_rows": null, "question_column": null, "answer_column": null, "solution_column": null, "schema_column": null, "system": null, "grader": "math", "pattern": null, "json_schema": null}, "rollouts": {"mode": "episodes", "max_turns": null, "turn_discount": null, "state_source": "expert", "state_episodes": 12, "state_turns": 14, "state_detours": 0.0, "max_trajectory_tokens": 32768, "agent_client": "plain", "agent_concurrency": 32, "agent_timeout_seconds": 300.0}, "lora": {"rank": 16, "alpha": 32, "dropout": 0.0, "target_modules": []}, "grpo": {"prompts_per_step": 8, "group_size": 16, "learning_rate": 0.0001, "beta": 0.05, "loss_type": "dapo", "scale_rewards": "group", "schedule": "constant", "warmup_fraction": 0.0, "weight_decay": 0.0, "adam_beta1": 0.9, "adam_beta2": 0.999, "max_grad_norm": 1.0, "checkpoint_every": 25}, "sampling": {"max_reply_tokens": 12, "max_prompt_tokens": null, "temperature": 1.0, "top_p": 1.0, "top_k": 0}, "warm_start": {"source": "random", "steps": 8, "examples_per_step": null, "learning_rate": 0.0003}, "evaluation": {"episodes": 2, "validate_every": 10, "validation_episodes": null, "held_out_curve": false, "policies": ["expert", "random"], "fallback": null, "api_key_variable": null}, "compute": {"device": "auto", "dtype": "auto", "shared_prefixes": true, "batch_tokens": 1024, "quantization": "none", "optimizer": "adamw", "activation_checkpointing": false, "vllm": "off", "vllm_url": null, "vllm_memory_share": 0.3}, "trl": {}}','{}','{"seed": 0, "versions": {"python": "3.11.7", "rollboard": "0.1.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "trl": "1.20.0", "peft": "0.22.0", "accelerate": "1.16.0", "datasets": "5.2.0", "websockets": "17.4"}, "platform": "Linux", "cpu_cores": 2, "environment": "bundled", "scenarios_hash": "f918cccb1b19e51a", "overlapping_cases": 0, "peak_memory_bytes": 106360832}','{"phase": "evaluating", "detail": "Evaluated random", "done": 4, "total": 4, "seconds_left": 0.0}',NULL,1.79821106967171120646e+09,1.79821106967970848087e+09,NULL,1.79821107075354242321e+09,0,'{"step": 256, "reward_sparkline": [0.25, 0.5, 0.75, 2.0], "held_out_episodes": 4}');
CREATE INDEX ix_runs_status ON runs (status);
CREATE INDEX ix_forks_parent ON forks (parent);
CREATE INDEX ix_metric_blocks_last_write ON metric_blocks (run, last_write);
CREATE INDEX ix_episodes_totals ON episodes (run, split, step, attempt, "group", scenario_key, scenario, outcome, reward, success);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('episodes',4);
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
