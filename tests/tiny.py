"""Tiny random models of the papers' architectures, whose tokens are bytes."""

import tokenizers
import torch
import transformers as tf

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
TEXT |= {
    "initializer_range": 0.25,
    "max_position_embeddings": 2048,
    "bos_token_id": None,
    "eos_token_id": 256,
    "pad_token_id": 256,
}
EYE = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
    "initializer_range": 0.25,
}
TURNS = (
    "{% for m in messages %}{{ m.role }}> {% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else '<|image|>' }}{% endfor %}{% endif %}; {% endfor %}"
    "{% if add_generation_prompt %}assistant> {% endif %}"
)
LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 8,
    "q_lora_rank": None,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 4,
    "v_head_dim": 6,
}
LATENT |= {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
}
LONG = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
WRITERS = {
    "llama": {},
    "mistral": {},
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "qwen3_moe": {"head_dim": 8, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "phi3": {"original_max_position_embeddings": 64, "rope_parameters": LONG},
    "glm": {"head_dim": 8},
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "gpt_oss": {"head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 16},
}


def tokenizer(template=TURNS, **named):
    letters = tokenizers.pre_tokenizers.ByteLevel
    raw = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(sorted(letters.alphabet()))}, [])
    )
    raw.pre_tokenizer, raw.decoder = letters(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    raw.add_special_tokens(["</s>"])
    ends = {"eos_token": "</s>", "pad_token": "</s>"}
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=raw, chat_template=template, extra_special_tokens=named, **ends
    )


def writer(kind="llama", words=None, **more):
    words = words or tokenizer()
    config = tf.AutoConfig.for_model(kind, **TEXT | WRITERS[kind] | more, vocab_size=len(words))
    return tf.AutoModelForCausalLM.from_config(config), words


def llava():
    words, pixels = (
        tokenizer(image_token="<|image|>"),
        tf.CLIPImageProcessorPil(size={"shortest_edge": 28}, crop_size=28),
    )
    config = tf.LlavaConfig(
        vision_config=tf.CLIPVisionConfig(**EYE),
        text_config=tf.LlamaConfig(**TEXT, vocab_size=len(words)),
        image_token_index=words.image_token_id,
    )
    return tf.LlavaForConditionalGeneration(config), tf.LlavaProcessor(
        pixels, words, 14, "default", TURNS, num_additional_image_tokens=1
    )


def llava_next():
    words, grid = tokenizer(image_token="<|image|>"), {"image_grid_pinpoints": [[28, 56], [56, 28], [56, 56]]}
    pixels = tf.LlavaNextImageProcessorPil(size={"shortest_edge": 28}, crop_size=28, **grid)
    config = tf.LlavaNextConfig(
        vision_config=tf.CLIPVisionConfig(**EYE),
        text_config=tf.MistralConfig(**TEXT, vocab_size=len(words)),
        image_token_index=words.image_token_id,
        **grid,
    )
    return tf.LlavaNextForConditionalGeneration(config), tf.LlavaNextProcessor(
        pixels, words, 14, "default", TURNS, num_additional_image_tokens=1
    )


def pixtral():
    words = tokenizer(image_token="<|image|>", break_token="[IMG_BREAK]", last_token="[IMG_END]")
    pixels = tf.PixtralImageProcessorPil(size={"longest_edge": 56}, patch_size={"height": 14, "width": 14})
    config = tf.LlavaConfig(
        vision_config=tf.PixtralVisionConfig(**EYE | {"image_size": 56}),
        text_config=tf.MistralConfig(**TEXT, vocab_size=len(words)),
        image_token_index=words.image_token_id,
        vision_feature_layer=-1,
        vision_feature_select_strategy="full",
    )
    return tf.LlavaForConditionalGeneration(config), tf.PixtralProcessor(
        pixels, words, 14, chat_template=TURNS, image_token="<|image|>"
    )


def qwen2_vl():
    words = tokenizer(
        image_token="<|image|>", video_token="<|video|>", opens_token="<|see|>", shuts_token="<|seen|>"
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    ids = dict(
        zip(
            ("image", "video", "vision_start", "vision_end"),
            words.convert_tokens_to_ids(["<|image|>", "<|video|>", "<|see|>", "<|seen|>"]),
            strict=True,
        )
    )
    config = tf.Qwen2VLConfig(
        text_config=TEXT | {"vocab_size": len(words), "rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
        **{f"{name}_token_id": token for name, token in ids.items()},
    )
    template = TURNS.replace("<|image|>", "<|see|><|image|><|seen|>")
    return tf.Qwen2VLForConditionalGeneration(config), tf.Qwen2VLProcessor(
        tf.Qwen2VLImageProcessorPil(), words, tf.Qwen2VLVideoProcessor(), template
    )


def janus():
    words = tokenizer(image_token="<|image|>", boi_token="<|see|>", eoi_token="<|seen|>")
    codes = {
        "num_embeddings": 4,
        "latent_channels": 32,
        "base_channels": 32,
        "channel_multiplier": [1],
        "num_res_blocks": 1,
    }
    config = tf.JanusConfig(
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(words)},
        vision_config=EYE | {"projection_dim": 32},
        vq_config=codes | {"projection_dim": 32, "image_token_embed_dim": 32},
        image_token_id=words.image_token_id,
        tie_word_embeddings=False,
    )
    pixels = tf.JanusImageProcessorPil(size={"height": 28, "width": 28})
    return tf.JanusForConditionalGeneration(config), tf.JanusProcessor(
        pixels, words, chat_template=TURNS, num_image_tokens=4
    )


def mllama():
    words = tokenizer(image_token="<|image|>")
    words.bos_token = "</s>"
    eye = EYE | {
        "attention_heads": 2,
        "num_global_layers": 1,
        "intermediate_layers_indices": [0],
        "vision_output_dim": 32,
    }
    text = TEXT | {
        "vocab_size": words.image_token_id,
        "num_hidden_layers": 3,
        "bos_token_id": 256,
        "cross_attention_layers": [1],
    }
    network = tf.MllamaForConditionalGeneration(
        tf.MllamaConfig(text_config=text, vision_config=eye, image_token_index=words.image_token_id)
    )
    for name, weight in network.named_parameters():
        if name.endswith("_gate"):
            weight.data.fill_(1.0)  # shut gates would hide the image
    return network, tf.MllamaProcessor(
        tf.MllamaImageProcessorPil(size={"height": 28, "width": 28}),
        words,
        chat_template="{{ bos_token }}" + TURNS,
    )


SEERS = {each.__name__: each for each in (llava, llava_next, pixtral, qwen2_vl, janus, mllama)}


def saved(name, build, *arguments, **options):
    """The spec of a model that is built with a fixed seed and saved, its network, and its tokenizer or processor."""
    torch.manual_seed(0)
    network, reader = build(*arguments, **options)
    network.save_pretrained(name)
    reader.save_pretrained(name)
    return f"hf:{name}", network.eval(), reader
