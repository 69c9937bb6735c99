ALTER TABLE experiments ADD COLUMN tags VARCHAR[]; -- those given at launch; later edits are in labels
