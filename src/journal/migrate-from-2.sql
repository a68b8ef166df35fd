-- Brings a journal of format 2 to the format of schema.sql.

ALTER TABLE turns ADD COLUMN prompt_hash TEXT;
