-- One read-only snapshot for the whole pull.

-- Text arrives as mysqldump would write it, whatever the tables' character set.
SET NAMES utf8mb4;
-- The server must wait while the store writes a file.
SET SESSION net_write_timeout = 3600;
SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY;
-- The driver reads 8 KiB at a time until a larger row has made its buffer grow. With room for all that a socket holds,
-- the server can refill the socket while those rows are decoded.
SELECT REPEAT(' ', 400000);
