-- Redis undoes nothing, so a script that met a forbidden command would stop
-- between its writes.  This part asks first.  It has no operations of its own.
--
-- PUBLISH, BITOP and INFO are not here: the scripts do without them.

local batch = ...

local key = batch.prefix .. "lease:rights"

-- Commands by their number of arguments after the key.  SET is tried first, as
-- Redis may refuse only a script's first write, and DEL next, to clean up.
local EVERY_BATCH = {
    "SET", 1, "DEL", 0, "GET", 0, "GETRANGE", 2, "SETRANGE", 2, "EXISTS", 0,
    "UNLINK", 0, "PERSIST", 0, "HGET", 1, "HMGET", 1, "HSET", 2, "HDEL", 1,
    "HLEN", 0, "HKEYS", 0, "HINCRBY", 2, "SADD", 1, "SREM", 1, "SMEMBERS", 0,
    "ZADD", 2, "ZREM", 1, "ZSCORE", 1, "ZINCRBY", 2, "ZRANGE", 2, "TIME", -1,
}

local POLLS_AND_LISTS = {
    "EXPIRE", 1, "PTTL", 0, "SCAN", 0, "HRANDFIELD", 0, "SPOP", 0,
    "HGETALL", 0, "SUNIONSTORE", 1, "ZLEXCOUNT", 2, "ZRANGEBYLEX", 2,
    "ZRANGEBYSCORE", 2,
}

local arguments = { key, key, key }

local rights = {}

-- Redis 6.2 cannot be asked, so the command is tried on a key of no use.
local function try(command, ...)
    local reply = redis.pcall(command, ...)
    local failure = type(reply) == "table" and reply.err or ""

    if batch.refusal(failure) then
        error(failure, 0)
    end

    redis.pcall("DEL", key)

    return not failure:find("can't run") and not failure:find("Unknown Redis")
end

local function first_denied(commands, allowed)
    for i = 1, #commands, 2 do
        -- Asking about a command that has been renamed is an error.
        local known, may = pcall(allowed, commands[i],
                                 unpack(arguments, 1, commands[i + 1] + 1))

        if not known or not may then
            return not known and batch.refusal(tostring(may))
                   or "NOPERM this user needs the command " .. commands[i]
        end
    end
end

-- Returns an error reply's text, or nil: for what every batch needs or, with a
-- "part", for what polls and lists need too.  "anew": on a new connection.
function rights.lacking(part, anew)
    local ask = redis.acl_check_cmd

    if part then
        return ask and first_denied(POLLS_AND_LISTS, ask)
    end

    if ask then
        return first_denied(EVERY_BATCH, ask)
    end

    return anew and (first_denied(EVERY_BATCH, try)
                     or first_denied(POLLS_AND_LISTS, try))
end

return rights
