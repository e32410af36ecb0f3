-- Runs the server's commands, which docs/protocol.md describes.
local M = {}

function M.tell(message, level)
  vim.notify("hotfuse: " .. message, level)
end

--- The buffer's own client, or any, or a new one for the current folder.
function M.client(buffer)
  local client = vim.lsp.get_clients({ name = "hotfuse", bufnr = buffer })[1]
    or vim.lsp.get_clients({ name = "hotfuse" })[1]
  if client then
    return client
  end
  local config = vim.tbl_extend("force", vim.lsp.config.hotfuse, { root_dir = vim.fn.getcwd() })
  client = vim.lsp.get_client_by_id(vim.lsp.start(config, { attach = false }) or 0)
  return client and vim.wait(5000, function()
    return client.initialized
  end) and client or nil
end

---@param on_result? fun(result: any, client: vim.lsp.Client)
---@param on_error? fun(error: table): boolean true if it dealt with the error
function M.send(client, command, argument, on_result, on_error)
  local params = { command = "hotfuse." .. command, arguments = { argument } }
  client:request("workspace/executeCommand", params, function(error, result)
    if error and not (on_error and on_error(error)) then
      M.tell(error.message, vim.log.levels.ERROR)
    elseif not error and on_result then
      on_result(result ~= vim.NIL and result or nil, client)
    end
  end)
end

--- For the folder of the current buffer, unless `argument` has a `uri`.
function M.run(command, argument, on_result, on_error)
  local client = M.client(0)
  if not client then
    return M.tell("the server does not start; see :checkhealth hotfuse", vim.log.levels.ERROR)
  end
  M.send(client, command, vim.tbl_extend("keep", argument, { uri = vim.uri_from_bufnr(0) }), on_result, on_error)
end

--- JSON's null is `vim.NIL` in some versions, and that counts as true.
function M.given(value)
  return value ~= vim.NIL and value or nil
end

return M
