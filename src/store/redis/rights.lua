-- Redis undoes nothing, so a script that met a forbidden command would stop
-- between its writes.  This part asks first.  It has no operations of its own.
--
-- PUBLISH, BITOP and INFO are not here: the scripts do without them.

local batch = ...

local key = batch.prefix .. "lease:rights"

-- Each with its number of arguments.  SET is first, as Redis may refuse only a
-- script's first write, and DEL is next, as it cleans up.
local COMMANDS = {
    "SET", 2, "DEL", 1, "UNLINK", 1, "EXISTS", 1, "SCAN", 1, "TIME", 0,
    "EXPIRE", 2, "PERSIST", 1, "PTTL", 1, "GET", 1, "GETRANGE", 3, "SETRANGE", 3,
    "HGET", 2, "HMGET", 2, "HGETALL", 1, "HKEYS", 1, "HLEN", 1, "HRANDFIELD", 1,
    "HSET", 3, "HINCRBY", 3, "HDEL", 2,
    "SADD", 2, "SREM", 2, "SPOP", 1, "SMEMBERS", 1, "SUNIONSTORE", 2,
    "ZADD", 3, "ZREM", 2, "ZINCRBY", 3, "ZSCORE", 2, "ZLEXCOUNT", 3, "ZCARD", 1,
    "ZRANGE", 3, "ZRANGEBYLEX", 3, "ZRANGEBYSCORE", 3, "ZREMRANGEBYSCORE", 3,
}

local rights = {}

-- Redis 6.2 cannot be asked, so the command is tried on a scratch key.
local function try(command, ...)
    local reply = redis.pcall(command, ...)
    local failure = type(reply) == "table" and reply.err or ""

    if batch.refusal(failure) then
        error(failure, 0)
    end

    redis.pcall("DEL", key)

    return not failure:find("can't run") and not failure:find("Unknown Redis")
end

-- The text of an error reply, or nil.  Trying is only for a new connection.
function rights.lacking(first)
    local allowed = redis.acl_check_cmd or first and try
    local keys = { key, key, key }

    for i = 1, allowed and #COMMANDS or 0, 2 do
        -- Asking about a command that has been renamed is an error.
        local known, may = pcall(allowed, COMMANDS[i],
                                 unpack(keys, 1, COMMANDS[i + 1]))

        if not known or not may then
            return batch.refusal(tostring(may))
                   or "NOPERM this user needs the command " .. COMMANDS[i]
        end
    end
end

return rights
