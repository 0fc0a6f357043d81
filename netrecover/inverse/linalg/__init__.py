"""The linear algebra behind Newton's steps."""
