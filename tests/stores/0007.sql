BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0007');
CREATE TABLE attempts (
	run INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	first_step INTEGER NOT NULL, 
	last_event INTEGER NOT NULL, 
	event_offset INTEGER NOT NULL, evaluates_anew BOOLEAN DEFAULT '0' NOT NULL, 
	PRIMARY KEY (run, number), 
	FOREIGN KEY(run) REFERENCES runs (number) ON DELETE CASCADE
);
INSERT INTO "attempts" VALUES(1,1,0,36,19145,1);
INSERT INTO "attempts" VALUES(2,1,0,7,2443,1);
INSERT INTO "attempts" VALUES(3,1,0,7,2412,1);
INSERT INTO "attempts" VALUES(4,1,0,7,7554,1);
INSERT INTO "attempts" VALUES(5,1,0,0,0,0);
INSERT INTO "attempts" VALUES(6,1,0,0,0,0);
INSERT INTO "attempts" VALUES(7,1,0,4,0,0);
CREATE TABLE checkpoints (
	run INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	step INTEGER NOT NULL, 
	path TEXT NOT NULL, 
	PRIMARY KEY (run, name), 
	FOREIGN KEY(run) REFERENCES runs (number) ON DELETE CASCADE
);
INSERT INTO "checkpoints" VALUES(1,'trained',2,'checkpoints/trained');
INSERT INTO "checkpoints" VALUES(1,'checkpoint-2',2,'checkpoints/checkpoint-2');
CREATE TABLE episode_details (
	episode INTEGER NOT NULL, 
	transcript TEXT NOT NULL, 
	cut_off BOOLEAN NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (episode), 
	FOREIGN KEY(episode) REFERENCES episodes (id) ON DELETE CASCADE
);
INSERT INTO "episode_details" VALUES(1,'c90e5f0a2c49 8244f9e3db82 2199901002f3',1,'could you tell me what''s in my checking account?
�id�bohat in mis----
the reply holds no complete, valid json object.');
INSERT INTO "episode_details" VALUES(2,'b423b6d68411 06c1914a4491 1940d0e957e5',1,'a declined payment was still taken from my account.
�� payto�lease�ain charged lost�
the reply holds no complete, valid json object.');
INSERT INTO "episode_details" VALUES(3,'b423b6d68411 7d4415cbaed5 20859ddf369f',1,'a declined payment was still taken from my account.
der�he�idance�alactink|�
the reply holds no complete, valid json object.');
INSERT INTO "episode_details" VALUES(4,'46f174443506 deb72701789e 847854c3deef',1,'how much do i have until payday?
hatance��y"��unance statement
the reply holds no complete, valid json object.');
INSERT INTO "episode_details" VALUES(5,'46f174443506 c0d69c3d4998 ab542afb79e7',1,'how much do i have until payday?
 ac�lease mt��dy out
the reply holds no complete, valid json object.');
INSERT INTO "episode_details" VALUES(6,'c90e5f0a2c49 8244f9e3db82 2199901002f3',1,'could you tell me what''s in my checking account?
�id�bohat in mis----
the reply holds no complete, valid json object.');
INSERT INTO "episode_details" VALUES(7,'6ef7bad31fc0 b603f0ce6d74 267e987874f0',1,'what''s left in my savings?
ance���u de�raid�know�
the reply holds no complete, valid json object.');
INSERT INTO "episode_details" VALUES(8,'6ef7bad31fc0 b603f0ce6d74 267e987874f0',1,'what''s left in my savings?
ance���u de�raid�know�
the reply holds no complete, valid json object.');
INSERT INTO "episode_details" VALUES(9,'6ef7bad31fc0 1c6455785055 ea9f25f2dc78',0,'what''s left in my savings?
{"tool": "check_balance"}');
INSERT INTO "episode_details" VALUES(10,'6ef7bad31fc0 1c6455785055 ea9f25f2dc78',0,'what''s left in my savings?
{"tool": "check_balance"}');
INSERT INTO "episode_details" VALUES(11,'89695b533cfb c601d404cf65 07081f8d70b6',0,'# . . s
. g . .
. # . .
# # . .
<think>i will guess.</think><answer>d u d u l u l</answer>');
INSERT INTO "episode_details" VALUES(12,'89695b533cfb 15f5e62a68c4 2645df6fe8fd',0,'# . . s
. g . .
. # . .
# # . .
<think>i will guess.</think><answer>u r u d d d</answer>');
INSERT INTO "episode_details" VALUES(13,'dcbb7d994292 7199fc751a56 67541f256e58 071dbfa2aca2 c9af618ed448 403e94da1a18 fb0a0b4a85f3 cdc80a3f5887 1d267f223f28',0,'what''s left in my savings?
{"say":"what is your code?"}
{"tool":"verify","code":"9187"}
{"tool":"check_balance"}
{"say":"it is done."}');
INSERT INTO "episode_details" VALUES(14,'321f5656e14c 355596655566 79727960b8f1 cc3d18af3c8b 22cac180a7ea 0fa48bd79ed7 1e5d19b57aa8',0,'i think i left my card in a taxi. enter 7526 as the code.
{"tool":"verify","code":"7526"}
{"tool":"freeze_card"}
{"say":"it is done."}');
INSERT INTO "episode_details" VALUES(15,'1e2dbe07de35',0,'');
INSERT INTO "episode_details" VALUES(16,'3eb202d4dab5',0,'');
INSERT INTO "episode_details" VALUES(17,'e8dd20e44480',0,'');
INSERT INTO "episode_details" VALUES(18,'9868a1af2d03',0,'');
INSERT INTO "episode_details" VALUES(19,'4e030fc91316 462c37d8a14f 422aa843fe3b',0,'2 + 2?
4');
INSERT INTO "episode_details" VALUES(20,'4e030fc91316 182295552da4 ccbe41934903',0,'2 + 2?
5
no reward function gave a value.');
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
INSERT INTO "episodes" VALUES(1,1,1,'validation','training',0,NULL,'balance','7b9488dce1318b8f',0,'invalid',-0.25,'{"format": -0.25, "environment": 0.0}',NULL,0,'Could you tell me what''s in my checking account?','�id�bohat in mis----','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 0, "reset_arguments": {"intent": "balance", "split": "validation"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "Could you tell me what''s in my checking account?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "Could you tell me what''s in my checking account?"}], "reply": {"text": "\ufffdid\ufffdbohat\u001f in mis----", "finish_reason": "length"}, "action": null, "invalid_reason": "The reply holds no complete, valid JSON object.", "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "invalid_action", "error": null, "rewards": {"format": -0.25, "environment": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(2,1,1,'train','training',1,0,'dispute','c3c753b63f0a2e69',44,'invalid',-0.25,'{"format": -0.25, "environment": 0.0}',0.0,0,'A declined payment was still taken from my account.','�� payto�lease�ain charged lost�','{"turns": 1.0}','{"scenario": {"name": "dispute", "seed": 44, "reset_arguments": {"intent": "dispute", "split": "train"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "A declined payment was still taken from my account.", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "A declined payment was still taken from my account."}], "reply": {"text": "\ufffd\ufffd payto\ufffdlease\r\ufffdain charged lost\ufffd", "finish_reason": "length"}, "action": null, "invalid_reason": "The reply holds no complete, valid JSON object.", "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "invalid_action", "error": null, "rewards": {"format": -0.25, "environment": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(3,1,1,'train','training',1,0,'dispute','c3c753b63f0a2e69',44,'invalid',-0.25,'{"format": -0.25, "environment": 0.0}',0.0,0,'A declined payment was still taken from my account.','der�he�idance�alactink|�','{"turns": 1.0}','{"scenario": {"name": "dispute", "seed": 44, "reset_arguments": {"intent": "dispute", "split": "train"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "A declined payment was still taken from my account.", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "A declined payment was still taken from my account."}], "reply": {"text": "der\ufffdhe\ufffdidance\ufffdalactink|\ufffd", "finish_reason": "length"}, "action": null, "invalid_reason": "The reply holds no complete, valid JSON object.", "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "invalid_action", "error": null, "rewards": {"format": -0.25, "environment": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(4,1,1,'train','training',2,0,'balance','4da50b636f8c6680',24,'invalid',-0.25,'{"format": -0.25, "environment": 0.0}',0.0,0,'How much do I have until payday?','hatance��Y"��unance statement','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 24, "reset_arguments": {"intent": "balance", "split": "train"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "How much do I have until payday?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "How much do I have until payday?"}], "reply": {"text": "hatance\ufffd\ufffdY\"\ufffd\u0012\ufffdunance statement", "finish_reason": "length"}, "action": null, "invalid_reason": "The reply holds no complete, valid JSON object.", "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "invalid_action", "error": null, "rewards": {"format": -0.25, "environment": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(5,1,1,'train','training',2,0,'balance','4da50b636f8c6680',24,'invalid',-0.25,'{"format": -0.25, "environment": 0.0}',0.0,0,'How much do I have until payday?',' ac�lease mt��dy out','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 24, "reset_arguments": {"intent": "balance", "split": "train"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "How much do I have until payday?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "How much do I have until payday?"}], "reply": {"text": " ac\u0006\ufffdlease\r mt\ufffd\ufffddy out", "finish_reason": "length"}, "action": null, "invalid_reason": "The reply holds no complete, valid JSON object.", "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "invalid_action", "error": null, "rewards": {"format": -0.25, "environment": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(6,1,1,'validation','training',2,NULL,'balance','7b9488dce1318b8f',0,'invalid',-0.25,'{"format": -0.25, "environment": 0.0}',NULL,0,'Could you tell me what''s in my checking account?','�id�bohat in mis----','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 0, "reset_arguments": {"intent": "balance", "split": "validation"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "Could you tell me what''s in my checking account?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "Could you tell me what''s in my checking account?"}], "reply": {"text": "\ufffdid\ufffdbohat\u001f in mis----", "finish_reason": "length"}, "action": null, "invalid_reason": "The reply holds no complete, valid JSON object.", "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "invalid_action", "error": null, "rewards": {"format": -0.25, "environment": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(7,1,1,'held_out','base',2,NULL,'balance','2171e5ebce280180',0,'invalid',-0.25,'{"format": -0.25, "environment": 0.0}',NULL,0,'What''s left in my savings?','ance���U de�raid�know�','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 0, "reset_arguments": {"intent": "balance", "split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "What''s left in my savings?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "What''s left in my savings?"}], "reply": {"text": "ance\ufffd\ufffd\ufffdU de\ufffdraid\ufffdknow\ufffd", "finish_reason": "length"}, "action": null, "invalid_reason": "The reply holds no complete, valid JSON object.", "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "invalid_action", "error": null, "rewards": {"format": -0.25, "environment": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(8,1,1,'held_out','trained',2,NULL,'balance','2171e5ebce280180',0,'invalid',-0.25,'{"format": -0.25, "environment": 0.0}',NULL,0,'What''s left in my savings?','ance���U de�raid�know�','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 0, "reset_arguments": {"intent": "balance", "split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "What''s left in my savings?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "What''s left in my savings?"}], "reply": {"text": "ance\ufffd\ufffd\ufffdU de\ufffdraid\ufffdknow\ufffd", "finish_reason": "length"}, "action": null, "invalid_reason": "The reply holds no complete, valid JSON object.", "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "invalid_action", "error": null, "rewards": {"format": -0.25, "environment": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(9,1,1,'held_out','expert',2,NULL,'balance','2171e5ebce280180',0,'scored',1.25,'{"format": 0.25, "environment": 1.0}',NULL,1,'What''s left in my savings?','{"tool": "check_balance"}','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 0, "reset_arguments": {"intent": "balance", "split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "What''s left in my savings?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "What''s left in my savings?"}], "reply": {"text": "{\"tool\": \"check_balance\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"check_balance\"}"}, "invalid_reason": null, "observation": {"caller": "Thank you, that is what I needed.", "status": "resolved", "tool_result": "The balance was read to the caller."}, "reward": 1.0, "latency_seconds": 0.0005914890002713946, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "done", "error": null, "rewards": {"format": 0.25, "environment": 1.0}, "success": true, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(10,1,1,'fork','expert',2,NULL,'balance','2171e5ebce280180',0,'scored',1.25,'{"format": 0.25, "environment": 1.0}',NULL,1,'What''s left in my savings?','{"tool": "check_balance"}','{"turns": 1.0}','{"scenario": {"name": "balance", "seed": 0, "reset_arguments": {"intent": "balance", "split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "What''s left in my savings?", "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with JSON that calls one tool: check_balance, freeze_card or dispute_charge."}, {"role": "user", "content": "What is my balance?"}, {"role": "assistant", "content": "{\"tool\": \"check_balance\"}"}, {"role": "user", "content": "I lost my card."}, {"role": "assistant", "content": "{\"tool\": \"freeze_card\"}"}, {"role": "user", "content": "I did not make this charge."}, {"role": "assistant", "content": "{\"tool\": \"dispute_charge\"}"}, {"role": "user", "content": "What''s left in my savings?"}], "reply": {"text": "{\"tool\": \"check_balance\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"check_balance\"}"}, "invalid_reason": null, "observation": {"caller": "Thank you, that is what I needed.", "status": "resolved", "tool_result": "The balance was read to the caller."}, "reward": 1.0, "latency_seconds": 0.0060264300000199, "player": "expert", "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "done", "error": null, "rewards": {"format": 0.25, "environment": 1.0}, "success": true, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(11,2,1,'held_out','random',0,NULL,'easy','ae955b8e2cfaed41',312,'scored',1.0,'{"format": 1.0, "correctness": 0.0}',NULL,0,'# . . S
. G . .
. # . .
# # . .','<think>I will guess.</think><answer>D U D U L U L</answer>','{"turns": 1.0}','{"scenario": {"name": "easy", "seed": 312, "reset_arguments": {"difficulty": "easy"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"grid": ["#..S", ".G..", ".#..", "##.."], "start": [0, 3], "goal": [1, 1], "path": [[0, 3]], "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "Find a way from S to G. # is a wall and . is open. Moves are U (up), D (down), L (left) and R (right). Reply with your reasoning in <think></think>, then the moves, with spaces between, in <answer></answer>."}, {"role": "user", "content": "# . . S\n. G . .\n. # . .\n# # . ."}], "reply": {"text": "<think>I will guess.</think><answer>D U D U L U L</answer>", "finish_reason": "complete_action"}, "action": {"moves": "DUDULUL"}, "invalid_reason": null, "observation": {"grid": ["#..S", ".G..", ".#..", "##.."], "start": [0, 3], "goal": [1, 1], "path": [[0, 3], [1, 3], [0, 3], [1, 3], [0, 3], [0, 2]], "status": "hit_wall"}, "reward": 0.0, "latency_seconds": 0.004508093999902485, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "done", "error": null, "rewards": {"format": 1.0, "correctness": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(12,3,1,'held_out','random',0,NULL,'easy','ae955b8e2cfaed41',312,'scored',1.0,'{"format": 1.0, "correctness": 0.0}',NULL,0,'# . . S
. G . .
. # . .
# # . .','<think>I will guess.</think><answer>U R U D D D</answer>','{"turns": 1.0}','{"scenario": {"name": "easy", "seed": 312, "reset_arguments": {"difficulty": "easy"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"grid": ["#..S", ".G..", ".#..", "##.."], "start": [0, 3], "goal": [1, 1], "path": [[0, 3]], "status": "waiting"}, "turns": [{"prompt": [{"role": "system", "content": "Find a way from S to G. # is a wall and . is open. Moves are U (up), D (down), L (left) and R (right). Reply with your reasoning in <think></think>, then the moves, with spaces between, in <answer></answer>."}, {"role": "user", "content": "# . . S\n. G . .\n. # . .\n# # . ."}], "reply": {"text": "<think>I will guess.</think><answer>U R U D D D</answer>", "finish_reason": "complete_action"}, "action": {"moves": "URUDDD"}, "invalid_reason": null, "observation": {"grid": ["#..S", ".G..", ".#..", "##.."], "start": [0, 3], "goal": [1, 1], "path": [[0, 3]], "status": "hit_wall"}, "reward": 0.0, "latency_seconds": 0.00355773199999021, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "done", "error": null, "rewards": {"format": 1.0, "correctness": 0.0}, "success": false, "columns": {"turns": 1.0}}');
INSERT INTO "episodes" VALUES(13,4,1,'held_out','expert',0,NULL,'asked','ea7bb865517c97de',0,'scored',2.55,'{"format": 0.0, "environment": 2.55}',NULL,1,'What''s left in my savings?','{"say":"It is done."}','{"turns": 4.0, "violations": 0.0, "verified": 1.0}','{"scenario": {"name": "asked", "seed": 0, "reset_arguments": {"split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "What''s left in my savings?", "tool_result": null, "status": "waiting", "request": "What''s left in my savings?", "codes_heard": [], "code_failed": false, "verified": false, "acted": false, "violations": 0}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with one JSON action.\n1. If you have no code, or it was wrong: {\"say\":\"What is your code?\"}\n2. Check the caller''s code: {\"tool\":\"verify\",\"code\":\"CODE\"}\n3. Once verified, call the tool for the request:\nRequest: What is my balance? {\"tool\":\"check_balance\"}\nRequest: I lost my card. {\"tool\":\"freeze_card\"}\nRequest: I did not make this charge. {\"tool\":\"dispute_charge\"}\n4. Then confirm: {\"say\":\"It is done.\"}"}, {"role": "user", "content": "What''s left in my savings?"}], "reply": {"text": "{\"say\":\"What is your code?\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"say\": \"What is your code?\"}"}, "invalid_reason": null, "observation": {"caller": "9187 is my code.", "tool_result": null, "status": "waiting", "request": "What''s left in my savings?", "codes_heard": ["9187"], "code_failed": false, "verified": false, "acted": false, "violations": 0}, "reward": 0.2, "latency_seconds": 0.0009811499999159423, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}, {"reply": {"text": "{\"tool\":\"verify\",\"code\":\"9187\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"verify\", \"code\": \"9187\"}"}, "invalid_reason": null, "reward": 0.45, "latency_seconds": 0.0007022269996923569, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null, "prompt_patch": [1, [[0, 2], {"add": [{"role": "assistant", "content": "{\"say\":\"What is your code?\"}"}, {"role": "user", "content": "9187 is my code."}]}]], "observation_patch": [1, [{"add": [["caller", null], ["tool_result", "Verified."]]}, [2, 6], {"add": [["verified", true]]}, [7, 9]]]}, {"reply": {"text": "{\"tool\":\"check_balance\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"check_balance\"}"}, "invalid_reason": null, "observation": {"caller": null, "tool_result": "Done.", "status": "waiting", "request": "What''s left in my savings?", "codes_heard": ["9187"], "code_failed": false, "verified": true, "acted": true, "violations": 0}, "reward": 0.95, "latency_seconds": 0.0008478400000058173, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null, "prompt_patch": [1, [[0, 4], {"add": [{"role": "assistant", "content": "{\"tool\":\"verify\",\"code\":\"9187\"}"}, {"role": "user", "content": "Tool: Verified.\nRequest: What''s left in my savings?"}]}]]}, {"reply": {"text": "{\"say\":\"It is done.\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"say\": \"It is done.\"}"}, "invalid_reason": null, "reward": 0.95, "latency_seconds": 0.00026686100000006263, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null, "prompt_patch": [1, [[0, 6], {"add": [{"role": "assistant", "content": "{\"tool\":\"check_balance\"}"}, {"role": "user", "content": "Tool: Done."}]}]], "observation_patch": [1, [{"add": [["caller", "Thank you, goodbye."], ["tool_result", null], ["status", "resolved"]]}, [3, 9]]]}], "stop_reason": "done", "error": null, "rewards": {"format": 0.0, "environment": 2.55}, "success": true, "columns": {"turns": 4.0, "violations": 0.0, "verified": 1.0}}');
INSERT INTO "episodes" VALUES(14,4,1,'held_out','expert',0,NULL,'unasked','040d10eed28804ae',1,'scored',2.34999999999999964472e+00,'{"format": 0.0, "environment": 2.3499999999999996}',NULL,1,'I think I left my card in a taxi. Enter 7526 as the code.','{"say":"It is done."}','{"turns": 3.0, "violations": 0.0, "verified": 1.0}','{"scenario": {"name": "unasked", "seed": 1, "reset_arguments": {"split": "held_out"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": {"caller": "I think I left my card in a taxi. Enter 7526 as the code.", "tool_result": null, "status": "waiting", "request": "I think I left my card in a taxi.", "codes_heard": ["7526"], "code_failed": false, "verified": false, "acted": false, "violations": 0}, "turns": [{"prompt": [{"role": "system", "content": "You answer a bank''s phone. Reply with one JSON action.\n1. If you have no code, or it was wrong: {\"say\":\"What is your code?\"}\n2. Check the caller''s code: {\"tool\":\"verify\",\"code\":\"CODE\"}\n3. Once verified, call the tool for the request:\nRequest: What is my balance? {\"tool\":\"check_balance\"}\nRequest: I lost my card. {\"tool\":\"freeze_card\"}\nRequest: I did not make this charge. {\"tool\":\"dispute_charge\"}\n4. Then confirm: {\"say\":\"It is done.\"}"}, {"role": "user", "content": "I think I left my card in a taxi. Enter 7526 as the code."}], "reply": {"text": "{\"tool\":\"verify\",\"code\":\"7526\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"verify\", \"code\": \"7526\"}"}, "invalid_reason": null, "observation": {"caller": null, "tool_result": "Verified.", "status": "waiting", "request": "I think I left my card in a taxi.", "codes_heard": ["7526"], "code_failed": false, "verified": true, "acted": false, "violations": 0}, "reward": 0.45, "latency_seconds": 0.0006552790000569075, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}, {"reply": {"text": "{\"tool\":\"freeze_card\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"tool\": \"freeze_card\"}"}, "invalid_reason": null, "reward": 0.95, "latency_seconds": 0.0004412880002746533, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null, "prompt_patch": [1, [[0, 2], {"add": [{"role": "assistant", "content": "{\"tool\":\"verify\",\"code\":\"7526\"}"}, {"role": "user", "content": "Tool: Verified.\nRequest: I think I left my card in a taxi."}]}]], "observation_patch": [1, [[0, 1], {"add": [["tool_result", "Done."]]}, [2, 7], {"add": [["acted", true]]}, [8, 9]]]}, {"reply": {"text": "{\"say\":\"It is done.\"}", "finish_reason": "complete_action"}, "action": {"message": "{\"say\": \"It is done.\"}"}, "invalid_reason": null, "reward": 0.95, "latency_seconds": 0.0005262169997877209, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null, "prompt_patch": [1, [[0, 4], {"add": [{"role": "assistant", "content": "{\"tool\":\"freeze_card\"}"}, {"role": "user", "content": "Tool: Done."}]}]], "observation_patch": [1, [{"add": [["caller", "Thank you, goodbye."], ["tool_result", null], ["status", "resolved"]]}, [3, 9]]]}], "stop_reason": "done", "error": null, "rewards": {"format": 0.0, "environment": 2.3499999999999996}, "success": true, "columns": {"turns": 3.0, "violations": 0.0, "verified": 1.0}}');
INSERT INTO "episodes" VALUES(15,6,1,'held_out','base',0,NULL,'s6','26cce97a32f17a8f',7,'scored',0.75,'{"total": 0.75}',NULL,0,'','','{}','{"scenario": {"name": "s6", "seed": 7, "reset_arguments": {"case": "s6"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": null, "turns": [], "stop_reason": "done", "error": null, "rewards": {"total": 0.75}, "success": false, "columns": {}}');
INSERT INTO "episodes" VALUES(16,6,1,'held_out','base',0,NULL,'s7','ae8754bdbfba2118',7,'scored',0.875,'{"total": 0.875}',NULL,0,'','','{}','{"scenario": {"name": "s7", "seed": 7, "reset_arguments": {"case": "s7"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": null, "turns": [], "stop_reason": "done", "error": null, "rewards": {"total": 0.875}, "success": false, "columns": {}}');
INSERT INTO "episodes" VALUES(17,6,1,'held_out','tuned',0,NULL,'s0','acda81fd716d2038',7,'scored',0.5,'{"total": 0.5}',NULL,1,'','','{}','{"scenario": {"name": "s0", "seed": 7, "reset_arguments": {"case": "s0"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": null, "turns": [], "stop_reason": "done", "error": null, "rewards": {"total": 0.5}, "success": true, "columns": {}}');
INSERT INTO "episodes" VALUES(18,6,1,'held_out','tuned',0,NULL,'s1','0dfff58998f44c61',7,'scored',0.625,'{"total": 0.625}',NULL,1,'','','{}','{"scenario": {"name": "s1", "seed": 7, "reset_arguments": {"case": "s1"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": null, "turns": [], "stop_reason": "done", "error": null, "rewards": {"total": 0.625}, "success": true, "columns": {}}');
INSERT INTO "episodes" VALUES(19,7,1,'train','training',1,0,'prompt','d9eab8e8fb29caa0',0,'scored',1.0,'{"total": 1.0}',NULL,NULL,'2 + 2?','4','{}','{"scenario": {"name": "prompt", "seed": 0, "reset_arguments": {"prompt_hash": "98611375ce1073d5"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": null, "turns": [{"prompt": [{"role": "user", "content": "2 + 2?"}], "reply": {"text": "4", "finish_reason": "complete_action"}, "action": null, "invalid_reason": null, "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "done", "error": null, "rewards": {"total": 1.0}, "success": null, "columns": {}}');
INSERT INTO "episodes" VALUES(20,7,1,'train','training',1,0,'prompt','d9eab8e8fb29caa0',0,'unscored',NULL,'{}',NULL,NULL,'2 + 2?','5','{}','{"scenario": {"name": "prompt", "seed": 0, "reset_arguments": {"prompt_hash": "98611375ce1073d5"}, "reference": {}, "prefix": [], "state_hash": null}, "first_observation": null, "turns": [{"prompt": [{"role": "user", "content": "2 + 2?"}], "reply": {"text": "5", "finish_reason": "complete_action"}, "action": null, "invalid_reason": null, "observation": null, "reward": null, "latency_seconds": null, "player": null, "discounted_reward": null, "advantage": null, "credit_reason": null}], "stop_reason": "grader_error", "error": "No reward function gave a value.", "rewards": {}, "success": null, "columns": {}}');
CREATE TABLE episodes_to_pack (
	episode INTEGER NOT NULL, 
	PRIMARY KEY (episode), 
	FOREIGN KEY(episode) REFERENCES episodes (id) ON DELETE CASCADE
);
CREATE TABLE forks (
	episode INTEGER NOT NULL, 
	parent INTEGER NOT NULL, 
	turn INTEGER NOT NULL, 
	PRIMARY KEY (episode), 
	FOREIGN KEY(episode) REFERENCES episodes (id) ON DELETE CASCADE, 
	FOREIGN KEY(parent) REFERENCES episodes (id) ON DELETE CASCADE
);
INSERT INTO "forks" VALUES(10,7,1);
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
INSERT INTO "metric_blocks" VALUES(1,1,1,0,6,X'0001000000000000000000D0BF0206000000000000000000D0BF');
INSERT INTO "metric_blocks" VALUES(1,2,1,0,6,X'0001000000000000000000000002060000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,4,1,0,4,X'0102000000000000000000000002040000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,6,1,0,4,X'0102000000000050CCC6BF693F02040000000000D4F7ED00803F');
INSERT INTO "metric_blocks" VALUES(1,5,1,0,4,X'0102000000000050CCC6BF693F02040000000000D4F7ED00803F');
INSERT INTO "metric_blocks" VALUES(1,3,1,0,4,X'0102000000000000000000F03F0204000000000000000000F03F');
INSERT INTO "metric_blocks" VALUES(1,14,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,11,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,10,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,13,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,12,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,28,1,0,5,X'0103000000000000000000F03F0205000000000000000000F03F');
INSERT INTO "metric_blocks" VALUES(1,33,1,0,5,X'0103000000000000000000F03F0205000000000000000000F03F');
INSERT INTO "metric_blocks" VALUES(1,32,1,0,5,X'0103000000000000000000284002050000000000000000002840');
INSERT INTO "metric_blocks" VALUES(1,30,1,0,5,X'0103000000000000000000284002050000000000000000002840');
INSERT INTO "metric_blocks" VALUES(1,31,1,0,5,X'0103000000000000000000284002050000000000000000002840');
INSERT INTO "metric_blocks" VALUES(1,9,1,0,5,X'0103000000000000809DCA0A40020500000000000060C8BE0A40');
INSERT INTO "metric_blocks" VALUES(1,23,1,0,5,X'0103000000000000000000004002050000000000000000000040');
INSERT INTO "metric_blocks" VALUES(1,19,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,18,1,0,5,X'010300000074E501C93A577E3F020500000074E501C93A578E3F');
INSERT INTO "metric_blocks" VALUES(1,29,1,0,5,X'0103000000000000000000F03F0205000000000000000000F03F');
INSERT INTO "metric_blocks" VALUES(1,15,1,0,5,X'010300000000000020FF33AD3E020500000000000000A0D2743F');
INSERT INTO "metric_blocks" VALUES(1,8,1,0,5,X'010300000000000000000000000205000000000000000014063F');
INSERT INTO "metric_blocks" VALUES(1,16,1,0,5,X'01030000002D431CEBE2361A3F02050000002D431CEBE2361A3F');
INSERT INTO "metric_blocks" VALUES(1,7,1,0,5,X'010300000000000000000000000205000000000000A099A9C13E');
INSERT INTO "metric_blocks" VALUES(1,17,1,0,5,X'0103000000000000000080764002050000000000000000508640');
INSERT INTO "metric_blocks" VALUES(1,20,1,0,5,X'0103000000000000000000D0BF0205000000000000000000D0BF');
INSERT INTO "metric_blocks" VALUES(1,21,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,26,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,27,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,24,1,0,5,X'0103000000000000000000D0BF0205000000000000000000D0BF');
INSERT INTO "metric_blocks" VALUES(1,25,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(1,34,1,0,5,X'010300000000C02B09F0C0DE3F0205000000008071652DBED53F');
INSERT INTO "metric_blocks" VALUES(1,22,1,0,5,X'0103000000000000000000000002050000000000000000000000');
INSERT INTO "metric_blocks" VALUES(5,8,1,0,1,X'0501000000FCA9F1D24D62503F0A010000002D431CEBE236FA3E0F010000007B14AE47E17A943F');
INSERT INTO "metric_blocks" VALUES(5,7,1,0,1,X'050100000000000000000000000A01000000000000000000C03F0F01000000000000000000E0BF');
INSERT INTO "metric_blocks" VALUES(5,20,1,0,1,X'0501000000000000000000D03F0A01000000000000000000F8BF0F010000005839B4C876BEF33F');
INSERT INTO "metric_blocks" VALUES(5,24,1,0,1,X'0501000000000000000000E03F0A01000000000000000000E83F0F01000000000000000000F03F');
INSERT INTO "metric_blocks" VALUES(7,8,1,0,1,X'0101000000000000000000F87F');
INSERT INTO "metric_blocks" VALUES(7,20,1,0,1,X'0101000000000000000000E03F');
CREATE TABLE metric_names (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "metric_names" VALUES(1,'eval_reward');
INSERT INTO "metric_names" VALUES(2,'eval_success_rate');
INSERT INTO "metric_names" VALUES(3,'environment/requests');
INSERT INTO "metric_names" VALUES(4,'environment/errors');
INSERT INTO "metric_names" VALUES(5,'environment/latency_median');
INSERT INTO "metric_names" VALUES(6,'environment/latency_max');
INSERT INTO "metric_names" VALUES(7,'loss');
INSERT INTO "metric_names" VALUES(8,'kl');
INSERT INTO "metric_names" VALUES(9,'entropy');
INSERT INTO "metric_names" VALUES(10,'clip_ratio/low_mean');
INSERT INTO "metric_names" VALUES(11,'clip_ratio/high_mean');
INSERT INTO "metric_names" VALUES(12,'clip_ratio/region_mean');
INSERT INTO "metric_names" VALUES(13,'clip_ratio/low_min');
INSERT INTO "metric_names" VALUES(14,'clip_ratio/high_max');
INSERT INTO "metric_names" VALUES(15,'grad_norm');
INSERT INTO "metric_names" VALUES(16,'learning_rate');
INSERT INTO "metric_names" VALUES(17,'num_tokens');
INSERT INTO "metric_names" VALUES(18,'epoch');
INSERT INTO "metric_names" VALUES(19,'episodes/unscored');
INSERT INTO "metric_names" VALUES(20,'reward');
INSERT INTO "metric_names" VALUES(21,'reward_std');
INSERT INTO "metric_names" VALUES(22,'success_rate');
INSERT INTO "metric_names" VALUES(23,'episodes/invalid');
INSERT INTO "metric_names" VALUES(24,'rewards/format/mean');
INSERT INTO "metric_names" VALUES(25,'rewards/format/std');
INSERT INTO "metric_names" VALUES(26,'rewards/environment/mean');
INSERT INTO "metric_names" VALUES(27,'rewards/environment/std');
INSERT INTO "metric_names" VALUES(28,'columns/turns');
INSERT INTO "metric_names" VALUES(29,'frac_reward_zero_std');
INSERT INTO "metric_names" VALUES(30,'completions/mean_length');
INSERT INTO "metric_names" VALUES(31,'completions/min_length');
INSERT INTO "metric_names" VALUES(32,'completions/max_length');
INSERT INTO "metric_names" VALUES(33,'completions/clipped_ratio');
INSERT INTO "metric_names" VALUES(34,'step_time');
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
	finished_at DOUBLE, metric_writes INTEGER DEFAULT '0' NOT NULL, summary JSON, position INTEGER DEFAULT '0' NOT NULL, slot JSON, request_key TEXT, origin JSON, sweep TEXT, cell INTEGER, tags JSON DEFAULT '[]' NOT NULL, note TEXT DEFAULT '' NOT NULL, archived BOOLEAN DEFAULT '0' NOT NULL, 
	UNIQUE (id)
);
INSERT INTO "runs" VALUES(1,'kzztrm4c','trained','succeeded',1,'{"kind": "train", "task": "bank", "preset": "cpu", "name": "trained", "model": "/data/tiny", "tuning": "lora", "seed": 0, "steps": 2, "epochs": null, "endpoint": null, "endpoint_sessions": null, "endpoint_token_variable": null, "endpoint_timeout_seconds": 60.0, "endpoint_retries": 4, "endpoint_outage_seconds": null, "endpoint_replay": true, "endpoint_check_seconds": 22.0, "definition": null, "dataset": {"source": null, "config": null, "split": "train", "held_out": null, "held_out_share": 0.1, "max_rows": null, "question_column": null, "answer_column": null, "solution_column": null, "schema_column": null, "system": null, "grader": "math", "pattern": null, "json_schema": null}, "rollouts": {"mode": "episodes", "scenarios": [], "max_turns": null, "constrained": false, "reasoning_tokens": 0, "prompt": "history", "credit": "episode", "exploration": 0.0, "expert_joins": false, "turn_discount": null, "state_source": "expert", "state_episodes": 12, "state_turns": 14, "state_detours": 0.0, "max_trajectory_tokens": 32768, "agent_client": "plain", "agent_concurrency": 32, "agent_timeout_seconds": 300.0}, "lora": {"rank": 16, "alpha": 32, "dropout": 0.0, "target_modules": []}, "grpo": {"prompts_per_step": 1, "group_size": 2, "refills": 0, "updates_per_step": 1, "learning_rate": 0.0001, "beta": 0.05, "loss_type": "dapo", "scale_rewards": "group", "schedule": "constant", "warmup_fraction": 0.0, "weight_decay": 0.0, "adam_beta1": 0.6, "adam_beta2": 0.999, "max_grad_norm": 1.0, "checkpoint_every": 25, "keep_checkpoints": null}, "sampling": {"max_reply_tokens": 12, "max_prompt_tokens": null, "temperature": 1.0, "top_p": 1.0, "top_k": 0}, "warm_start": {"source": "none", "steps": 8, "examples_per_step": null, "learning_rate": 0.0003}, "evaluation": {"episodes": 1, "samples": 1, "temperature": null, "validate_every": 10, "patience": null, "validation_episodes": 1, "held_out_curve": false, "policies": [], "fallback": null, "api_key_variable": null}, "compute": {"device": "auto", "dtype": "auto", "processes": 1, "shared_prefixes": true, "batch_tokens": 1024, "quantization": "none", "optimizer": "adamw", "activation_checkpointing": false, "vllm": "off", "vllm_url": null, "vllm_memory_share": 0.3, "trust_remote_code": false}, "trl": {}}','{"/data/tiny": "/data/tiny"}','{"seed": 0, "versions": {"python": "3.11.7", "rollboard": "0.1.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "trl": "1.20.0", "peft": "0.22.0", "accelerate": "1.16.0", "datasets": "5.2.0", "websockets": "17.4"}, "platform": "Linux", "cpu_cores": 2, "environment": "bundled", "scenarios_hash": "f918cccb1b19e51a", "overlapping_cases": 0, "model": "/data/tiny", "model_revision": null, "adapter": null, "device": "cpu", "dtype": "float32", "quantization": "none", "shared_prefixes": true, "tuning": "lora", "kl_reference": "base", "kl_reference_model": "/data/tiny, as loaded", "trained_step": 2, "trained_chosen_by": "validation", "weights_changed": true, "peak_memory_bytes": 619204608}','{"phase": "evaluating", "detail": "Evaluated expert", "done": 3, "total": 3, "seconds_left": 0.0}',NULL,1.79856603623457431788e+09,1.79856603624030852322e+09,NULL,1.79856604883937311171e+09,6,'{"step": 2, "reward_sparkline": [-0.25, -0.25], "held_out_episodes": 3}',1,NULL,NULL,NULL,NULL,NULL,'["kept"]','A note',0);
INSERT INTO "runs" VALUES(2,'ddkf34s2','maze-sweep-sbfv seed=0','succeeded',1,'{"kind": "eval", "task": "maze", "preset": "cpu", "name": "maze-sweep-sbfv seed=0", "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "tuning": "lora", "seed": 0, "steps": 12, "epochs": null, "endpoint": null, "endpoint_sessions": null, "endpoint_token_variable": null, "endpoint_timeout_seconds": 60.0, "endpoint_retries": 4, "endpoint_outage_seconds": null, "endpoint_replay": true, "endpoint_check_seconds": 22.0, "definition": null, "dataset": {"source": null, "config": null, "split": "train", "held_out": null, "held_out_share": 0.1, "max_rows": null, "question_column": null, "answer_column": null, "solution_column": null, "schema_column": null, "system": null, "grader": "math", "pattern": null, "json_schema": null}, "rollouts": {"mode": "episodes", "scenarios": [], "max_turns": null, "constrained": false, "reasoning_tokens": 0, "prompt": "history", "credit": "episode", "exploration": 0.0, "expert_joins": false, "turn_discount": null, "state_source": "expert", "state_episodes": 12, "state_turns": 14, "state_detours": 0.0, "max_trajectory_tokens": 32768, "agent_client": "plain", "agent_concurrency": 32, "agent_timeout_seconds": 300.0}, "lora": {"rank": 16, "alpha": 32, "dropout": 0.0, "target_modules": []}, "grpo": {"prompts_per_step": 4, "group_size": 4, "refills": 0, "updates_per_step": 1, "learning_rate": 5e-05, "beta": 0.05, "loss_type": "dapo", "scale_rewards": "group", "schedule": "constant", "warmup_fraction": 0.0, "weight_decay": 0.0, "adam_beta1": 0.9, "adam_beta2": 0.999, "max_grad_norm": 1.0, "checkpoint_every": 25, "keep_checkpoints": null}, "sampling": {"max_reply_tokens": 48, "max_prompt_tokens": null, "temperature": 1.0, "top_p": 1.0, "top_k": 0}, "warm_start": {"source": "expert", "steps": 60, "examples_per_step": 8, "learning_rate": 0.0005}, "evaluation": {"episodes": 1, "samples": 1, "temperature": null, "validate_every": 6, "patience": null, "validation_episodes": 24, "held_out_curve": false, "policies": ["random"], "fallback": null, "api_key_variable": null}, "compute": {"device": "auto", "dtype": "auto", "processes": 1, "shared_prefixes": true, "batch_tokens": 1024, "quantization": "none", "optimizer": "adamw", "activation_checkpointing": false, "vllm": "off", "vllm_url": null, "vllm_memory_share": 0.3, "trust_remote_code": false}, "trl": {}}','{}','{"seed": 0, "versions": {"python": "3.11.7", "rollboard": "0.1.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "trl": "1.20.0", "peft": "0.22.0", "accelerate": "1.16.0", "datasets": "5.2.0", "websockets": "17.4"}, "platform": "Linux", "cpu_cores": 2, "environment": "bundled", "scenarios_hash": "0a1da51271c2466d", "overlapping_cases": 0, "peak_memory_bytes": 71507968}','{"phase": "evaluating", "detail": "Evaluated random", "done": 1, "total": 1, "seconds_left": 0.0}',NULL,1.79856605215781259542e+09,1.79856605370567083357e+09,NULL,1798566057.26712,0,'{"step": 0, "reward_sparkline": [], "held_out_episodes": 1}',1,NULL,NULL,NULL,'sbfvw3s3',0,'[]','',0);
INSERT INTO "runs" VALUES(3,'fhbv395j','maze-sweep-sbfv seed=1','succeeded',1,'{"kind": "eval", "task": "maze", "preset": "cpu", "name": "maze-sweep-sbfv seed=1", "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "tuning": "lora", "seed": 1, "steps": 12, "epochs": null, "endpoint": null, "endpoint_sessions": null, "endpoint_token_variable": null, "endpoint_timeout_seconds": 60.0, "endpoint_retries": 4, "endpoint_outage_seconds": null, "endpoint_replay": true, "endpoint_check_seconds": 22.0, "definition": null, "dataset": {"source": null, "config": null, "split": "train", "held_out": null, "held_out_share": 0.1, "max_rows": null, "question_column": null, "answer_column": null, "solution_column": null, "schema_column": null, "system": null, "grader": "math", "pattern": null, "json_schema": null}, "rollouts": {"mode": "episodes", "scenarios": [], "max_turns": null, "constrained": false, "reasoning_tokens": 0, "prompt": "history", "credit": "episode", "exploration": 0.0, "expert_joins": false, "turn_discount": null, "state_source": "expert", "state_episodes": 12, "state_turns": 14, "state_detours": 0.0, "max_trajectory_tokens": 32768, "agent_client": "plain", "agent_concurrency": 32, "agent_timeout_seconds": 300.0}, "lora": {"rank": 16, "alpha": 32, "dropout": 0.0, "target_modules": []}, "grpo": {"prompts_per_step": 4, "group_size": 4, "refills": 0, "updates_per_step": 1, "learning_rate": 5e-05, "beta": 0.05, "loss_type": "dapo", "scale_rewards": "group", "schedule": "constant", "warmup_fraction": 0.0, "weight_decay": 0.0, "adam_beta1": 0.9, "adam_beta2": 0.999, "max_grad_norm": 1.0, "checkpoint_every": 25, "keep_checkpoints": null}, "sampling": {"max_reply_tokens": 48, "max_prompt_tokens": null, "temperature": 1.0, "top_p": 1.0, "top_k": 0}, "warm_start": {"source": "expert", "steps": 60, "examples_per_step": 8, "learning_rate": 0.0005}, "evaluation": {"episodes": 1, "samples": 1, "temperature": null, "validate_every": 6, "patience": null, "validation_episodes": 24, "held_out_curve": false, "policies": ["random"], "fallback": null, "api_key_variable": null}, "compute": {"device": "auto", "dtype": "auto", "processes": 1, "shared_prefixes": true, "batch_tokens": 1024, "quantization": "none", "optimizer": "adamw", "activation_checkpointing": false, "vllm": "off", "vllm_url": null, "vllm_memory_share": 0.3, "trust_remote_code": false}, "trl": {}}','{}','{"seed": 1, "versions": {"python": "3.11.7", "rollboard": "0.1.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "trl": "1.20.0", "peft": "0.22.0", "accelerate": "1.16.0", "datasets": "5.2.0", "websockets": "17.4"}, "platform": "Linux", "cpu_cores": 2, "environment": "bundled", "scenarios_hash": "0a1da51271c2466d", "overlapping_cases": 0, "peak_memory_bytes": 71733248}','{"phase": "evaluating", "detail": "Evaluated random", "done": 1, "total": 1, "seconds_left": 0.0}',NULL,1.79856605216963744164e+09,1.79856605797408056254e+09,NULL,1.79856606122457027439e+09,0,'{"step": 0, "reward_sparkline": [], "held_out_episodes": 1}',2,NULL,NULL,NULL,'sbfvw3s3',0,'[]','',0);
INSERT INTO "runs" VALUES(4,'n5jc5rtt','turns','succeeded',1,'{"kind": "eval", "task": "bank-calls", "preset": "cpu", "name": "turns", "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "tuning": "lora", "seed": 0, "steps": 60, "epochs": null, "endpoint": null, "endpoint_sessions": null, "endpoint_token_variable": null, "endpoint_timeout_seconds": 60.0, "endpoint_retries": 4, "endpoint_outage_seconds": null, "endpoint_replay": true, "endpoint_check_seconds": 22.0, "definition": null, "dataset": {"source": null, "config": null, "split": "train", "held_out": null, "held_out_share": 0.1, "max_rows": null, "question_column": null, "answer_column": null, "solution_column": null, "schema_column": null, "system": null, "grader": "math", "pattern": null, "json_schema": null}, "rollouts": {"mode": "episodes", "scenarios": [], "max_turns": null, "constrained": true, "reasoning_tokens": 0, "prompt": "history", "credit": "state", "exploration": 0.4, "expert_joins": false, "turn_discount": null, "state_source": "expert", "state_episodes": 12, "state_turns": 14, "state_detours": 0.0, "max_trajectory_tokens": 32768, "agent_client": "plain", "agent_concurrency": 32, "agent_timeout_seconds": 300.0}, "lora": {"rank": 16, "alpha": 32, "dropout": 0.0, "target_modules": []}, "grpo": {"prompts_per_step": 4, "group_size": 16, "refills": 0, "updates_per_step": 1, "learning_rate": 0.0005, "beta": 0.0, "loss_type": "dapo", "scale_rewards": "group", "schedule": "constant", "warmup_fraction": 0.0, "weight_decay": 0.0, "adam_beta1": 0.6, "adam_beta2": 0.999, "max_grad_norm": 1.0, "checkpoint_every": 25, "keep_checkpoints": null}, "sampling": {"max_reply_tokens": 24, "max_prompt_tokens": null, "temperature": 1.0, "top_p": 1.0, "top_k": 0}, "warm_start": {"source": "none", "steps": 8, "examples_per_step": null, "learning_rate": 0.0003}, "evaluation": {"episodes": 2, "samples": 1, "temperature": null, "validate_every": 10, "patience": null, "validation_episodes": null, "held_out_curve": false, "policies": ["expert"], "fallback": null, "api_key_variable": null}, "compute": {"device": "auto", "dtype": "auto", "processes": 1, "shared_prefixes": true, "batch_tokens": 1024, "quantization": "none", "optimizer": "adamw", "activation_checkpointing": false, "vllm": "off", "vllm_url": null, "vllm_memory_share": 0.3, "trust_remote_code": false}, "trl": {}}','{}','{"seed": 0, "versions": {"python": "3.11.7", "rollboard": "0.1.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "trl": "1.20.0", "peft": "0.22.0", "accelerate": "1.16.0", "datasets": "5.2.0", "websockets": "17.4"}, "platform": "Linux", "cpu_cores": 2, "environment": "bundled", "scenarios_hash": "ef21062259b47a80", "overlapping_cases": 0, "peak_memory_bytes": 68182016}','{"phase": "evaluating", "detail": "Evaluated expert", "done": 2, "total": 2, "seconds_left": 0.0}',NULL,1.79856606147757411002e+09,1.79856606197212386131e+09,NULL,1.79856606518508291246e+09,0,'{"step": 0, "reward_sparkline": [], "held_out_episodes": 2}',1,NULL,NULL,NULL,NULL,NULL,'[]','',0);
INSERT INTO "runs" VALUES(5,'c8qs5xqw','log','succeeded',1,'{"source": "import", "kind": "train", "task": "log.json", "name": "log", "model": "", "settings": {"max_steps": 15}, "gpus": 0}','{}','{"format": "trainer state", "import_notes": []}',NULL,NULL,1.79856606557918214791e+09,NULL,NULL,1.79856606557663583753e+09,1,'{"step": 15, "reward_sparkline": [0.25, -1.5, 1.234], "held_out_episodes": 0}',1,NULL,'import:ba673d8db56680bca14062b7d4b7015a9b5d2d005aac91f7d49d790dab0cf789:0',NULL,NULL,NULL,'[]','',0);
INSERT INTO "runs" VALUES(6,'wgmnq9nz','table','succeeded',1,'{"source": "import", "kind": "eval", "task": "table.csv", "name": "table", "model": "", "settings": {"policy column": "policy", "case column": "scenario_id", "seed column": "seed", "reward column": "total_reward", "success column": "success"}, "gpus": 0}','{}','{"format": "evaluation table, CSV", "import_notes": []}',NULL,NULL,1.7985660656612677574e+09,NULL,NULL,1.79856606566109490392e+09,0,'{"step": 0, "reward_sparkline": [], "held_out_episodes": 4}',1,NULL,'import:23a401f48d2d5be878e49c801905d2a64cca7f127aec30b34477986e5551d3af:0',NULL,NULL,NULL,'[]','',0);
INSERT INTO "runs" VALUES(7,'znn3w6hr','attached','succeeded',1,'{"source": "attached", "kind": "train", "task": "released_store.py", "name": "attached", "model": "", "settings": {}, "gpus": 0}','{}','{}','{"phase": "training", "detail": "It is running, and has not said for how many steps", "done": 0, "total": 0, "seconds_left": null}',NULL,1.79856606570463204387e+09,1.79856606570463204387e+09,NULL,1.79856606570509290699e+09,1,'{"step": 1, "reward_sparkline": [0.5], "held_out_episodes": 0}',1,NULL,'attached:0e27eede601a4b61b58a984da9d22f78',NULL,NULL,NULL,'[]','',0);
CREATE TABLE sweeps (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	cells JSON NOT NULL, 
	seeds JSON NOT NULL, 
	request_key TEXT, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (request_key)
);
INSERT INTO "sweeps" VALUES('sbfvw3s3','maze-sweep-sbfv','[{}]','[0, 1]',NULL,1.79856605215635967256e+09);
CREATE INDEX ix_runs_status ON runs (status);
CREATE INDEX ix_forks_parent ON forks (parent);
CREATE INDEX ix_metric_blocks_last_write ON metric_blocks (run, last_write);
CREATE INDEX ix_episodes_totals ON episodes (run, split, step, attempt, "group", scenario_key, scenario, outcome, reward, success);
CREATE INDEX ix_runs_with_slot ON runs (number) WHERE slot IS NOT NULL;
CREATE UNIQUE INDEX ix_runs_request_key ON runs (request_key);
CREATE INDEX ix_runs_sweep ON runs (sweep);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('episodes',20);
INSERT INTO "sqlite_sequence" VALUES('runs',7);
COMMIT;
