-- One read-only snapshot for the whole pull.

-- Text arrives as mysqldump would write it, whatever the tables' character set.
SET NAMES utf8mb4;
-- The server must wait while the store writes a file.
SET SESSION net_write_timeout = 3600;
SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY;
