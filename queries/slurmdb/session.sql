-- One read-only snapshot for the whole pull.

-- Text arrives as mysqldump would write it, whatever the tables' character set.
SET NAMES utf8mb4;
-- The server must wait while the store writes a file.
-- A first pull can outlast a site's limit on statements, for which MariaDB and MySQL each have a name.
SET SESSION net_write_timeout = 3600 /*M!100102 , max_statement_time = 0 */ /*!50708 , max_execution_time = 0 */;
SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY;
-- The driver reads 8 KiB at a time until a larger row has made its buffer grow. With room for all that a socket holds,
-- the server can refill the socket while those rows are decoded.
SELECT REPEAT(' ', 400000);
