"""Loading, sampling and scoring language models. The runner may import only chat_template."""
