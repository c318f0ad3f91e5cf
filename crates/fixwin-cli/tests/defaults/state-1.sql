PRAGMA user_version=1;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE shelf (section TEXT, name TEXT, json TEXT NOT NULL,
            PRIMARY KEY (section, name)) WITHOUT ROWID;
INSERT INTO shelf VALUES('feed','rule:quota','{"table":"feed","key":[114,117,108,101,58,113,117,111,116,97],"value":"{\"id\":\"rule:quota\",\"created\":1798700001381,\"name\":\"quota\",\"window\":\"3660d\",\"timezone\":null,\"per\":[\"account\"],\"keep_millis\":86400000,\"usage_until\":1897430400000}","expires":null,"replaces":true}');
INSERT INTO shelf VALUES('feed status','complete','true');
INSERT INTO shelf VALUES('outbox','0','{"key":[162,65,23,219,206,181,171,152,35,188,113,97,246,52,137],"id":{"process":13679936397892968235,"serial":4},"is_shared":false,"memory":{"secs":86400,"nanos":0},"ops":[{"add":{"count":{"id":{"key":[162,65,23,219,206,181,171,152,35,188,113,97,246,52,137],"rule":13691029274618223499,"start":1581120000000},"needed_until":1897344000000,"expires":1897430400000},"units":3}}]}');
INSERT INTO shelf VALUES('outbox','1','{"key":[253,253,253,253,253,253,253,253,253,253,253,253,253,253,253],"id":{"process":13679936397892968235,"serial":5},"is_shared":false,"memory":{"secs":0,"nanos":0},"ops":[{"put":{"row":{"table":"feed","key":[114,117,108,101,58,113,117,111,116,97],"value":"{\"id\":\"rule:quota\",\"created\":1798700001381,\"name\":\"quota\",\"window\":\"3660d\",\"timezone\":null,\"per\":[\"account\"],\"keep_millis\":86400000,\"usage_until\":1897430400000}","expires":null,"replaces":true}}}]}');
INSERT INTO shelf VALUES('outbox','2','{"key":[47,252,252,252,252,252,252,252,252,252,252,252,252,252,252],"id":{"process":13679936397892968235,"serial":6},"is_shared":false,"memory":{"secs":0,"nanos":0},"ops":[{"put":{"row":{"table":{"window":{"rule":13691029274618223499,"start":1581120000000}},"key":[47,62,44,16,87,50,196,243,252,59,22,115,135,144,138,52],"value":"{\"account\":\"acme\"}","expires":2213654400000,"replaces":true}}}]}');
INSERT INTO shelf VALUES('receipt key','receipt key','{"key":[148,174,11,15,67,68,158,117,122,59,57,200,109,195,11,146],"created":1798700001257}');
COMMIT;
