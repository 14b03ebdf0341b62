"""The built-in trainer: one Hugging Face encoder, fine-tuned on several text tasks."""
