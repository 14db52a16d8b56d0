"""Loading, sampling and scoring language models.

The server may import only `chat_template`; the rest is for the processes in `jobs`.

Start at `loading` (`LoadedModel`, with `download`, `hardware` and `chat_template`). `adapters` chooses and
saves the weights that train, `policy` and `sampling` produce replies, `scoring` gives their
log-probabilities, and `exporting` writes a checkpoint for other tools. `plain_decoding` and `plain_scoring`
serve any architecture, by its own forward pass.

The other modules are the shared-prefix fast path. GRPO's sequences overlap heavily: all begin with the system
prompt, a group shares its first observation, and each turn's prompt usually repeats the turn before. The fast
path packs them into a trie and computes each distinct token once. It gives the results of a padded batch, up
to rounding, and is used where `LoadedModel.shares_prefixes` is true. Read it in this order:

1. `prefix_tree`: the trie, with one node for each token.
2. `tree_attention`: a forward pass over some nodes, each attending only to its ancestors.
3. `prefix_cache`, on `key_value_store`: the KV cache, for sampling and for scoring without gradients.
4. `shared_prefixes`: the pass with gradients, in which micro-batches share their prefixes.
5. `scoring`: from hidden states to the log-probabilities that the loss needs.
6. `self_check`: turns the fast path off if it disagrees with a plain pass.

These speed it up further on one kind of device, and can be skipped at first:

- On a GPU, `cuda_graph` replays decoding steps.
- On a CPU, `cpu_linear` and `cpu_decoder` replace the layers, and `activation_cache` lets the loss reuse
  sampling's forward pass. `cpu_linear` also serves most known families off the fast path.
"""
